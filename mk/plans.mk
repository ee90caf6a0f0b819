# The tests of the planner's promises, which docs/memory.md states.

PLAIN_SUITES += suite/plans/full-size suite/plans/budgets-cpu
suite/plans/full-size: all
	$(RUN_SUITE) bats --tap --print-output-on-failure tests/plans

suite/plans/budgets-cpu: all $(BUILD)/tests/make-random-transformer
	$(RUN_SUITE) tests/plans/budgets.sh cpu 1 2 3 4

ifneq ($(CUBLAS_FOLDER),)
PLAIN_SUITES += suite/plans/budgets-sim
suite/plans/budgets-sim: all sim $(BUILD)/tests/make-random-transformer
	$(RUN_SUITE) tests/plans/budgets.sh sim 1 2
endif

suite/slow/plans: sim
