PYTHON ?= python3
BIN := .venv/bin
RELEASE_COMMIT := 12baee9
FOLDERS := $(patsubst %/py.typed,%,$(wildcard */py.typed))

.PHONY: demo test check types bench bench-sides chaos install pins chromium promtool pgbouncer

demo: install
	$(BIN)/turnlog demo

# The tests start a great many processes. Container images often turn the bytecode cache off, which doubles each start.
test: export PYTHONDONTWRITEBYTECODE :=
# Most of the time goes into waiting for servers, so two files run at once.
test: check chromium promtool pgbouncer
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Three programs that only Debian's packages have. Elsewhere, install them yourself, or their tests are skipped.
chromium:
	@command -v chromium || command -v chromium-browser || command -v google-chrome || \
		{ apt-get update -qq && apt-get install -qq --no-install-recommends chromium >/dev/null; } || \
		echo "Chromium is missing, and only root can install it"

# This unpacks the packages $(2) into build/$(1), which needs no root and starts no service.
unpack = { mkdir -p build/$(1) && cd build/$(1) && \
	{ apt-get download -qq $(2) || { apt-get update -qq && apt-get download -qq $(2); }; } && \
	for each in *.deb; do dpkg --extract $$each .; done; }

promtool:
	@command -v promtool || test -x build/prometheus/usr/bin/promtool || \
		$(call unpack,prometheus,prometheus) || echo "promtool is missing"

pgbouncer:
	@command -v pgbouncer || test -x /usr/sbin/pgbouncer || test -x build/pgbouncer/usr/sbin/pgbouncer || \
		$(call unpack,pgbouncer,pgbouncer $$(apt-cache depends pgbouncer | grep -Eo 'lib(c-?ares|event)[^ ]*')) || \
		echo "PgBouncer is missing"

check: types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports

types: install
	$(BIN)/mypy $(FOLDERS:%=--package turnlog.%)

bench: bench-sides chromium
	for each in compare pipeline reads scale server inspector projector folds langgraph_saver reports costs questions search lists traces runs audit lake; do $(BIN)/python benchmarks/$$each.py || exit; done

# What turnlog is compared with: its release 0.1.0, and the peers.
bench-sides: install build/release/installed $(foreach each,streaming dbos phoenix kafka_streams spark,build/peers/$(each)/installed)

build/release/installed:
	mkdir -p $(@D)/turnlog
	git archive --output $(@D)/source.tar $(RELEASE_COMMIT)
	tar --extract --file $(@D)/source.tar --directory $(@D)/turnlog
	touch $@

# Each has an environment of its own, since they pin different versions of the same libraries.
build/peers/%/installed: benchmarks/peers/requirements/%.txt | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --requirements $<
	touch $@

build/peers/kafka_streams/installed: $(wildcard benchmarks/peers/kafka_streams/*)
	rm -rf $(@D)
	mvn --quiet --batch-mode --file benchmarks/peers/kafka_streams/pom.xml \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DoutputDirectory=$(abspath $(@D))
	javac -classpath '$(@D)/*' -d $(@D)/classes benchmarks/peers/kafka_streams/*.java
	touch $@

# Spark's executors run turnlog, so its packages go into a folder that is added to turnlog's own environment.
build/peers/spark/installed: benchmarks/peers/requirements/spark.txt benchmarks/peers/spark/pom.xml | $(BIN)/uv
	rm -rf $(@D)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $(@D) --requirements $<
	mvn --quiet --batch-mode --file benchmarks/peers/spark/pom.xml \
		org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies -DincludeScope=runtime \
		-DoutputDirectory=$(abspath $(@D))/delta
	touch $@

chaos: install pgbouncer
	PYTHONPATH=tests $(BIN)/python tests/chaos/fuzz.py --seconds 60
	PYTHONPATH=tests $(BIN)/python tests/chaos/run.py --faults 200 --events 5000000 --pooled
	PYTHONPATH=tests $(BIN)/python tests/chaos/run.py --faults 10 --rate 2000 --postgres 18 --kafka 3.9.1
	POSTGRES_VERSIONS="15 16 17 18" $(BIN)/pytest tests/integration/managed/test_migrating.py
	$(BIN)/pytest tests/services

install: .venv/installed

# A strict editable install links file by file, so a folder that gains or loses one is installed again.
.venv/installed: $(BIN)/uv pyproject.toml constraints.txt $(shell find $(FOLDERS) -type d ! -name __pycache__)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --group dev \
		--reinstall-package turnlog --config-settings-package turnlog:editable_mode=strict --editable '.[server,s3,lake]'
	touch $@

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv==0.14.0

pins: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--extra server --extra s3 --extra lake --group dev pyproject.toml --output-file constraints.txt
