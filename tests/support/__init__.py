"""Code that tests share: real servers, child processes and generated input."""
