# The MPI module, which a tool loads only under a launcher. MPICC names the MPI; docs/reference/several-gpus.md has more.

MPICC ?= mpicc
MPI_MODULE := $(BUILD)/lib/libdit-mpi.so
# Open MPI's wrapper and MPICH's both print their command line for -show.
mpi_command := $(shell $(MPICC) -show 2>/dev/null)
MPI_INCLUDES := $(patsubst -I%,-isystem %,$(filter -I%,$(mpi_command)))
mpi_libraries := $(filter-out -I%,$(wordlist 2,$(words $(mpi_command)),$(mpi_command)))
MPI_SETTINGS := $(BUILD)/obj/mpi-settings

.PHONY: mpi
all: mpi

ifeq ($(mpi_command),)
mpi:
	@echo "Left out: training on several GPUs, since no MPI was found (Debian: libopenmpi-dev). MPICC names one."

tidy/libcommon/ranks/mpi/module.c tidy/tests/ranks/separate_hosts.c: ;
else
mpi: $(MPI_MODULE)
endif

$(MPI_SETTINGS): always
	@mkdir -p $(@D) && $(MPICC) -show | cmp -s - $@ || $(MPICC) -show >$@

$(BUILD)/obj/libcommon/ranks/mpi/module.o: private ALL_CFLAGS += $(MPI_INCLUDES) -fvisibility=hidden
$(BUILD)/obj/libcommon/ranks/mpi/module.o: $(MPI_SETTINGS)
tidy/libcommon/ranks/mpi/% tidy/tests/ranks/%: TIDY_FLAGS += $(MPI_INCLUDES)

$(MPI_MODULE): $(BUILD)/obj/libcommon/ranks/mpi/module.o $(LIBRARY)
	$(call step,LINK) $(CC) $(SANITIZERS) $(LDFLAGS) -shared -Wl,-z,defs,--exclude-libs,ALL -o $@ $^ $(mpi_libraries)
