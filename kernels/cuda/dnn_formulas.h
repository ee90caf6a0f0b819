// Attention and its gradients, written in the forms for which cuDNN has a fused engine.
#pragma once

#include "kernels/cuda/dnn_graph.h"
#include "kernels/device.h"

// For a call that attention_engine gives to cuDNN. Reads no address. NULL if no engine fits the call's
// planned workspace.
DnnGraph *dnn_attention_graph(const DnnLibrary *library, const DeviceInfo *info, const OpCall *call);
// For any call with the same shapes, strides and types. It takes one group of samples, from the call's
// addresses, and their counts from the workspace.
bool dnn_attention_graph_run(const DnnLibrary *library, DnnGraph *g, const DeviceInfo *info,
                             const OpCall *call);
