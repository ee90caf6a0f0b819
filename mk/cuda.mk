# The CUDA back end. The loader and the workspace sizes are plain C, and always part of libdit.a.
$(LIBRARY): $(BUILD)/obj/kernels/cuda/loader.o $(BUILD)/obj/kernels/cuda/workspace.o
