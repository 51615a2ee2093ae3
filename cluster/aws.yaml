# An autoscaling cluster on AWS: a CPU head, and GPU workers from zero. See docs/cluster.md.
cluster_name: dualvad
max_workers: 8
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/dualvad-ray:0.1.0  # built from cluster/Dockerfile
  container_name: ray
  run_options:
    - --ulimit nofile=65536:65536
    - --env RAY_AUTH_MODE=token
    - --env RAY_AUTH_TOKEN_PATH=/run/ray/auth_token

# `ray get-auth-token --generate` writes this file.
file_mounts:
  /run/ray/auth_token: ~/.ray/auth_token

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs the driver, and no model.
    node_config:
      InstanceType: m6i.xlarge
      # It needs EC2, your buckets, and iam:PassRole for the workers' role.
      IamInstanceProfile: {Name: YOUR_HEAD_PROFILE}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: YOUR_WORKER_PROFILE}  # with access to your buckets
      # For spot instances, add this. A node that is taken away costs only its unfinished units.
      # InstanceMarketOptions: {MarketType: spot}

setup_commands: []  # The image has everything.

# The dashboard and the job API stay on the head's loopback: `ray dashboard` tunnels to them.
head_start_ray_commands:
  - ray stop
  - >-
    ray start --head --port=6379 --object-manager-port=8076 --dashboard-host=127.0.0.1
    --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --object-manager-port=8076 --disable-usage-stats
