# The 130M model of "Fantastic Pretraining Optimizers and Where to Find Them" (arXiv:2509.02046) at 1x Chinchilla,
# with the values that its authors tuned for each optimizer. This file has been planned, but never run:
#
#   build/lathe data fetch fineweb10b
#   build/lathe sweep configs/sweeps/fantastic-130m.yaml --dry-run
#
# How it differs from the study:
# - The data is FineWeb, validated on FineWeb. Theirs is DCLM-baseline, StarCoder and ProofPile 2, validated on C4-EN.
# - The tokenizer is GPT-2's, with 50,257 tokens. Theirs is Llama 3's, with 128,256.
#   So compare the gaps between optimizers, and not the losses. The best values may have moved too.
# - Initial weights and the rotary base are lathe's defaults. docs/migrating.md lists where the rules differ.
#
# Rows that it omits: Sophia; the budgets of 2x, 4x and 8x, which have their own tuned values; and
# the models of 300M, 520M and 1.2B. Each arm's comment gives the best loss that the study saw, on its own data.
out: runs/fantastic-130m

model: {arch: llama, vocab_size: 50257, layers: 32, dim: 512, heads: 8, hidden: 2048}

data:
  train: datasets/fineweb10b
  val: datasets/fineweb10b

train:
  seq_len: 4096
  batch_size: 128
  micro_batch_size: 4
  grad_clip: 1
  eval_every: 1000
  eval_tokens: 10_485_760
  checkpoint_every: 500

schedule: {name: cosine, warmup_steps: 2000}

sweep:
  tokens: 2_684_354_560      # 5120 steps, and 20 tokens for each parameter in the blocks
  # To tune again from these values, as the study did:  'sweep.search={optimizer.lr: {factor: 2}}'
  arms:
    adamw:                   # 3.529
      optimizer:
        name: adamw
        lr: 0.008
        weight_decay: 0.1
        no_decay_roles: &undecayed [embedding, norm, bias]
        beta1: 0.9
        beta2: 0.98
        eps: 1e-20
    nadamw:                  # 3.531
      optimizer:
        name: adamw
        nesterov: true
        lr: 0.008
        weight_decay: 0.1
        no_decay_roles: *undecayed
        beta1: 0.95
        beta2: 0.98
        eps: 1e-25
    cautious:                # 3.532
      optimizer:
        name: cautious
        lr: 0.008
        weight_decay: 0.1
        no_decay_roles: *undecayed
        beta1: 0.95
        beta2: 0.98
        eps: 1e-15
    mars:                    # 3.536
      train.grad_clip: 0     # the rule clips for itself
      optimizer:
        name: mars
        lr: 0.016
        weight_decay: 0.1
        no_decay_roles: *undecayed
        beta1: 0.9
        beta2: 0.95
        eps: 1e-25
        gamma: 0.025
        max_norm: 1
        clip_scope: global
        fallback_roles: []
    adam_mini:               # 3.542
      optimizer:
        name: adam_mini
        lr: 0.008
        weight_decay: 0.1
        no_decay_roles: *undecayed
        beta1: 0.9
        beta2: 0.98
        eps: 1e-15
        fallback_roles: [norm, bias]
        fallback: {name: adamw, beta1: 0.9, beta2: 0.98, eps: 1e-15}
    lion:                    # 3.549
      optimizer:
        name: lion
        lr: 0.002
        weight_decay: 0.7
        no_decay_roles: *undecayed
        beta1: 0.9
        beta2: 0.95
    kron:                    # 3.491
      schedule.warmup_steps: 1000
      optimizer:
        name: kron
        lr: 0.002
        weight_decay: 0.7
        no_decay_roles: *undecayed
        beta1: 0.95
        block_size: 256
        max_precond_dim: 25000
        normalize_grads: true
        precond_lr: 0.2
        precond_init_scale: 1
        update_prob: 0.05
        update_prob_flat_start: 2000
    soap:                    # 3.482
      schedule.warmup_steps: 1000
      optimizer:
        name: soap
        variant: levanter
        lr: 0.016
        weight_decay: 0.1
        no_decay_roles: *undecayed
        beta1: 0.95
        beta2: 0.98
        eps: 1e-15
        shampoo_beta: 0.95
        block_size: 256
        precondition_frequency: 1
    scion:                   # 3.474
      schedule: &long_decay {name: wsd, warmup_steps: 0, decay_fraction: 0.8}
      optimizer:
        name: scion
        lr: 0.016
        weight_decay: 0.1
        no_decay_roles: *undecayed
        momentum: 0.95
        radius: 1
        update_scale: keller
        ns_steps: 10
        ns_eps: 1e-15
        fallback_roles: [embedding, head, norm, bias]
        fallback: {name: lion, lr: 0.0032, beta1: 0.95, beta2: 0.95}   # equal betas make it Signum
    muon:                    # 3.463
      schedule: *long_decay
      optimizer:
        name: muon
        lr: 0.016
        weight_decay: 0.1
        no_decay_roles: *undecayed
        momentum: 0.95
        ns_eps: 1e-5
        fallback: {name: adamw, lr: 0.0032, beta1: 0.8, beta2: 0.98, eps: 1e-15}
