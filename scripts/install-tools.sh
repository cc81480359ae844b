#!/usr/bin/env bash
# Installs the programs that the tests run against, unless PATH already has them.
#   scripts/install-tools.sh [TOOL...]        default: all that `make test` needs
#   scripts/install-tools.sh --optional ...   warn about a tool that cannot be had, and go on
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"
source "$root/scripts/sources.sh"

tools=(kafka javac prometheus alertmanager helm kubernetes chromium torch frameworks python39 chakra go jax)
# Only tests that run on request need these: see docs/contributing.md.
on_request=(frameworks_oldest frameworks_newest slurm)

install_kafka() {
  local pom=$root/scripts/kafka-pom.xml dir=$cache/kafka recipe
  has_java || from_conda java 'openjdk>=17' java || from_apt default-jre-headless || true
  has_java || die "Kafka needs Java 17 or later on PATH."
  recipe=$(cksum <"$pom")
  is_current "$dir" "$recipe" && return
  have mvn || from_conda maven maven mvn || from_apt maven ||
    die "Kafka is downloaded with Maven. Put mvn on PATH."
  say "Installing Apache Kafka in $dir"
  rm -rf "$dir"
  mvn --batch-mode --quiet --file "$pom" -DincludeScope=runtime -DoutputDirectory="$dir/libs" \
    org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies
  stamp "$dir" "$recipe"
}

has_java() {
  have java && [[ $(java -version 2>&1) =~ version\ \"([0-9]+) ]] && ((BASH_REMATCH[1] >= 17))
}

# For a broker's plug-in in the tests.
install_javac() {
  have javac || from_conda java 'openjdk>=17' java javac || from_apt default-jdk-headless ||
    die "Put javac on PATH."
}

install_prometheus() {
  have prometheus && have promtool && return
  # Debian packages the libraries of Prometheus's web page separately.
  local page=(fonts-glyphicons-halflings libjs-{bootstrap4,d3,eonasdan-bootstrap-datetimepicker})
  page+=(libjs-{jquery,jquery-hotkeys,moment,moment-timezone,mustache,popper.js,rickshaw})
  from_deb "prometheus promtool ${page[*]}" prometheus promtool ||
    from_conda prometheus prometheus prometheus promtool ||
    die "Put prometheus and promtool on PATH, or install micromamba."
}

install_alertmanager() {
  local templates=/usr/share/prometheus/alertmanager
  have alertmanager || have prometheus-alertmanager && return
  # Debian's build reads its templates from this one folder, which only root can write.
  is_root && from_deb prometheus-alertmanager || die "Put alertmanager on PATH."
  [[ -f $templates/default.tmpl ]] ||
    install -D --mode 644 -t "$templates" "$cache/debs/prometheus-alertmanager$templates"/*.tmpl
  link_programs "$cache/debs/prometheus-alertmanager/usr/bin" prometheus-alertmanager
}

install_helm() {
  have helm || from_conda helm kubernetes-helm helm ||
    die "Put helm on PATH, or install micromamba."
}

install_kubernetes() {
  local hint="on PATH, or install micromamba."
  have etcd || from_conda etcd etcd etcd || die "Put etcd $hint"
  have kubectl || from_conda kubectl kubernetes-client kubectl || die "Put kubectl $hint"
  have kube-apiserver || from_conda kubernetes kubernetes-server kube-apiserver ||
    die "Put kube-apiserver $hint"
}

# Unpacked, so that no daemon is started. The test finds its programs and libraries there.
install_slurm() {
  local libraries=(libhwloc15 libnuma1 libmunge2 libjson-c5 liblua5.1-0 libyaml-0-2)
  [[ -x $cache/debs/slurm-client/usr/sbin/slurmctld-wlm ]] ||
    from_deb "slurm-client slurmctld slurmd slurm-wlm-basic-plugins ${libraries[*]}" ||
    die "Slurm is taken from Debian's packages, which needs apt-get."
}

# For `go tool pprof`, which reads our profiles in the tests.
install_go() {
  have go || from_conda go go-nocgo go || die "Put go on PATH, or install micromamba."
  # Go reads its telemetry setting from this file, and has no variable for it.
  mkdir -p "$cache/go/config/go/telemetry"
  echo off >"$cache/go/config/go/telemetry/mode"
  # Recent versions compile pprof when it is first run, which no test should wait for.
  XDG_CONFIG_HOME=$cache/go/config GOCACHE=$cache/go/build GOTOOLCHAIN=local GOPROXY=off \
    CGO_ENABLED=0 go tool -n pprof >/dev/null
}

install_chromium() {
  have chromium || have chromium-browser || have google-chrome || from_apt chromium ||
    die "Put chromium on PATH. On Debian: sudo apt-get install chromium"
}

# Only the project's dependencies go in here, never the project: the environment serves
# every checkout on the machine, and each brings its own code through PYTHONPATH.
install_torch() {
  local dir=$cache/envs/torch python requirements
  [[ -n ${KT_TEST_TORCH_PYTHON:-} ]] && return
  from_conda torch "python=3.11 pytorch-cpu pip" ||
    die "Install micromamba, or set KT_TEST_TORCH_PYTHON to a Python that has PyTorch."
  python=$dir/bin/python
  requirements=$(agent_dependencies "$python")
  [[ -f $dir/requirements.txt && $(<"$dir/requirements.txt") == "$requirements" ]] && return
  pip_install "$python" --requirement <(printf '%s\n' "$requirements")
  printf '%s\n' "$requirements" >"$dir/requirements.txt"
}

# A layer over the tests' PyTorch, which stays as it is.
install_frameworks() {
  local dir=$cache/envs/frameworks python=${KT_TEST_TORCH_PYTHON:-$cache/envs/torch/bin/python}
  local packages=(transformers accelerate lightning deepspeed) recipe
  (install_one torch)
  recipe="${packages[*]} on $("$python" -c 'import torch; print(torch.__version__, torch.__file__)')"
  is_current "$dir" "$recipe" && [[ -x $dir/bin/python ]] && return
  say "Installing ${packages[*]} in $dir"
  "$python" -m venv --clear --system-site-packages "$dir"
  DS_ACCELERATOR=cpu pip_install "$dir/bin/python" --no-compile "${packages[@]}"
  stamp "$dir" "$recipe"
}

# The oldest Python that a job may have.
install_python39() {
  from_conda python39 python=3.9 || die "Install micromamba."
}

# PyPI's PyTorch brings gigabytes of CUDA libraries. But conda-forge has new releases later, and
# built the old ones without Kineto.
frameworks_from_pypi() { # NAME PYTHON_VERSION TORCH REQUIREMENT...
  from_conda "$1" "python=$2 pip" || die "Install micromamba."
  # Building an old DeepSpeed imports PyTorch.
  pip_install "$cache/envs/$1/bin/python" --no-compile --upgrade "$3"
  DS_ACCELERATOR=cpu pip_install "$cache/envs/$1/bin/python" --no-compile --upgrade "${@:3}"
}

# 2.0 is the first with torch.compile.
install_frameworks_oldest() {
  frameworks_from_pypi frameworks_oldest 3.9 torch==2.0.0 'numpy<2' 'setuptools<70' \
    transformers==4.40.2 accelerate==0.30.1 {,pytorch-}lightning==2.2.5 deepspeed==0.14.5
}

install_frameworks_newest() {
  frameworks_from_pypi frameworks_newest 3.13 torch transformers accelerate lightning deepspeed
}

in_own_environment() { # NAME PIP_ARGUMENT...
  local dir=$cache/envs/$1 recipe=${*:2} python
  is_current "$dir" "$recipe" && [[ -x $dir/bin/python ]] && return
  say "Installing $1 in $dir"
  python=$(find_python)
  "$python" -m venv --clear "$dir"
  pip_install "$dir/bin/python" "${@:2}"
  stamp "$dir" "$recipe"
}

# The tests use its protobuf reader alone; its other dependencies include JupyterLab.
install_chakra() { in_own_environment chakra --no-deps mlc-chakra==1.0.0 protobuf; }

# It records XPlane files on the CPU, and has a reader of its own for them.
install_jax() { in_own_environment jax --no-compile jax; }

install_one() {
  local known="${tools[*]} ${on_request[*]}"
  [[ " $known " == *" $1 "* ]] || die "unknown tool '$1'; choose from: $known"
  mkdir -p "$cache/bin" "$cache/locks"
  # Checkouts share the cache. Systems without flock go without the lock.
  exec 9>"$cache/locks/$1"
  if have flock; then flock 9; fi
  "install_$1"
}

if [[ ${1:-} == --optional ]]; then
  shift
  (($#)) || set -- "${tools[@]}"
  # A new process for each: bash ignores `set -e` in a function whose status is tested.
  for tool; do
    "$BASH" "$0" "$tool" || say "warning: $tool is not installed, so its tests will skip."
  done
else
  (($#)) || set -- "${tools[@]}"
  for tool; do install_one "$tool"; done
fi
