# The tests of the README and docs/.

PLAIN_SUITES += suite/manual
suite/manual: all
	$(RUN_SUITE) bats --tap --print-output-on-failure tests/manual
