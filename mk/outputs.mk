# Every output of every tool, aimed at a project's files. docs/development.md describes it.

SUITES += suite/outputs
suite/outputs: $(TOOLS)
	$(RUN_SUITE) tests/outputs/aim.sh $(if $(SANITIZERS),2 10,1)
