# From photos to a validated LoRA. Copy this file beside your photos/, put the tools on PATH, and run make.
# A stage reruns only when its input or its flags have changed, and one that was interrupted goes on.
#
#     make TRAIN_FLAGS='--lora-rank 32 --max-train-steps 2000'
#     make OUTPUT=faster TRAIN_FLAGS='--learning-rate 4e-4'       a second run, from the same cache
#
# A run is only ever extended. After a change to its photos or settings, dit-train asks for another OUTPUT.

PHOTOS ?= photos
# For editing: the folder of the photos' references.
REFERENCES ?=
MODEL ?= black-forest-labs/FLUX.1-dev
# One validation prompt a line; the file may be absent.
PROMPTS ?= prompts.txt
# make cannot take spaces in these two.
CACHE ?= cache
OUTPUT ?= output

BUCKET_FLAGS ?= --resolution 1024 --validation-split 0.1
VAE_FLAGS ?=
TEXT_FLAGS ?=
TRAIN_FLAGS ?=
VALIDATE_FLAGS ?=
# Such as mpirun -np 4
LAUNCHER ?=

bucket_command = dit-bucket "$(PHOTOS)" --cache $(CACHE) $(BUCKET_FLAGS)$(if $(REFERENCES), --reference-dir "$(REFERENCES)")
vae_command = dit-vae-encode --cache $(CACHE) --model "$(MODEL)" $(VAE_FLAGS)
text_command = dit-text-encode --cache $(CACHE) --model "$(MODEL)" $(TEXT_FLAGS) \
	$(shell test -f "$(PROMPTS)" && echo '--validation-prompts "$(PROMPTS)"')
train_command = $(LAUNCHER) dit-train --cache $(CACHE) --output-dir $(OUTPUT) $(TRAIN_FLAGS)
validate_command = dit-validate --cache $(CACHE) $(OUTPUT) $(VALIDATE_FLAGS)

# The files are listed by the shell, because their names may be anything and a removed one counts too.
bucket_files = find -L "$(PHOTOS)" $(if $(REFERENCES),"$(REFERENCES)") -type f -printf '%p %s %T@\n' | sort
text_files = cat "$(PROMPTS)" 2>/dev/null

.PHONY: validate train encode always
.NOTPARALLEL:
.SECONDARY:

# It knows best what is new, and is silent if nothing is.
validate: train
	@$(validate_command)

train: $(OUTPUT)/.make/train.done
encode: $(CACHE)/vae.stamp $(CACHE)/text.stamp

$(OUTPUT)/.make/train.done: $(CACHE)/bucket.stamp $(CACHE)/vae.stamp $(CACHE)/text.stamp
$(CACHE)/.make/vae.done $(CACHE)/.make/text.done: $(CACHE)/bucket.stamp

# A tool touches its stamp only if it changed the cache, so a rerun that finds nothing new ends there.
$(CACHE)/%.stamp: $(CACHE)/.make/%.done
	@:

%.done: %.inputs
	$($(*F)_command)
	@touch $@

# Rewritten only when the stage's command or files differ from the last time.
%.inputs: export COMMAND = $($(basename $(@F))_command)
%.inputs: always
	@mkdir -p $(@D) && { printf '%s\n' "$$COMMAND"; $($(*F)_files) $(if $($(*F)_files),|| :;) } >$@.new
	@cmp -s $@.new $@ && rm $@.new || mv $@.new $@
