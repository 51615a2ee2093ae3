# An autoscaling cluster on AWS: a CPU head, and GPU workers from zero.
# docs/cluster.md shows how to find and fill in the names that start with YOUR.
cluster_name: dualvad
max_workers: 8
idle_timeout_minutes: 5
auth_mode: token  # `ray up` makes the token in ~/.ray/auth_token, and takes it to every node.

provider:
  type: aws
  region: YOUR_REGION
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/dualvad-ray:0.1.0  # built from cluster/Dockerfile
  container_name: ray
  run_options:
    - --ulimit nofile=65536:65536

# It runs on each node before the image is pulled, with the rights of the node's profile.
initialization_commands:
  - aws ecr get-login-password --region YOUR_REGION | docker login --username AWS --password-stdin YOUR_REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs the driver, and no model.
    node_config:
      InstanceType: m6i.xlarge
      ImageId: YOUR_AMI
      IamInstanceProfile: {Name: dualvad-head}
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      # Ray's default image has a driver that is too old for torch's CUDA 13, which needs 580 or later.
      ImageId: YOUR_AMI
      BlockDeviceMappings: *disk
      IamInstanceProfile: {Name: dualvad-worker}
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
