# For `serve run configs/serve.yaml` on a running Ray. This is Ray Serve's format, not a --config file.
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1  # Ray's default is every address. Any other than this needs DUALVAD_API_KEY.
  port: 8000
applications:
  - name: dualvad
    route_prefix: /
    import_path: dualvad_ray.distributed.serve:build
    args:
      config: [paper]
      set: [serve.min_replicas=1]
