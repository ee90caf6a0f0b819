# With the keys that ai-toolkit's web UI writes.
job: extension
config:
  name: shapes
  process:
    - type: diffusion_trainer
      training_folder: output
      sqlite_db_path: ./aitk_db.db
      device: cuda
      trigger_word: sks
      performance_log_every: 10
      network:
        type: lora
        linear: 2
        linear_alpha: 1
        conv: 16
        lokr_full_rank: true
        lokr_factor: -1
        network_kwargs: {ignore_if_contains: []}
      save: {dtype: bf16, save_every: 2, max_step_saves_to_keep: 4, save_format: diffusers, push_to_hub: false}
      datasets:
        - folder_path: img/2_shape
          mask_path: null
          mask_min_value: 0.1
          default_caption: ""
          caption_ext: txt
          caption_dropout_rate: 0.05
          is_reg: false
          network_weight: 1
          resolution: [32, 64]
          controls: []
          control_path_1: null
          num_frames: 1
          flip_x: false
          flip_y: false
          num_repeats: 3
      train:
        batch_size: 1
        bypass_guidance_embedding: false
        steps: 2
        gradient_accumulation: 1
        train_unet: true
        train_text_encoder: false
        noise_scheduler: flowmatch
        optimizer: adamw8bit
        timestep_type: weighted
        content_or_style: balanced
        optimizer_params: {weight_decay: 0.0001}
        unload_text_encoder: false
        lr: 1e-4
        ema_config: {use_ema: false, ema_decay: 0.99}
        dtype: bf16
        diff_output_preservation: false
        diff_output_preservation_multiplier: 0.5
        diff_output_preservation_class: person
        loss_type: mse
      logging: {log_every: 1, use_ui_logger: true}
      model: {name_or_path: ./model, arch: flux, quantize: false, qtype: qfloat8, low_vram: true, model_kwargs: {}}
      sample:
        sampler: flowmatch
        sample_every: 2
        width: 32
        height: 32
        samples:
          - prompt: "[trigger] for [name]"
          - prompt: red --w 64 --steps 1 --m 0.5
            height: 48
        neg: ""
        seed: 7
        walk_seed: true
        guidance_scale: 4
        sample_steps: 2
meta: {name: "[name]", version: "1.0"}
