sandbox: local
sandbox_mounts: []
