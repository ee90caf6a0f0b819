// An assistant (adapters/assistant.h) from an adapter file of any layout.
#pragma once

#include "adapters/files/file.h"

typedef struct {
    AdapterFile file;
    Assistant assistant;
} AssistantFile;

// Fails as adapter_file_open does, for a DoRA, and if a value is not finite. Close it in either case.
bool assistant_file_open(const char *path, const Family *family, AssistantFile *assistant, Error *error);
void assistant_file_close(AssistantFile *assistant); // accepts a zeroed one

// Once the graphs are built. Fails, naming them, if it has layers that no graph had.
bool assistant_file_bind(const AssistantFile *assistant, Runtime *runtime, Error *error);
