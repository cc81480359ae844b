from kerneltide.cli.main import main

main()
