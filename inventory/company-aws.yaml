# An account where the network, the bucket and the role are given. docs/aws.md has each key.
machines: [ws1, ws2]

cloud:
  aws:
    profile: ml-research
    regions: [eu-central-1]
    subnets: [subnet-0a1b2c3d, subnet-4e5f6a7b] # one for each zone, so as to find more capacity
    security_groups: [sg-0a1b2c3d] # SSH from the proxy, and all traffic between its members
    instance_profile: ml-training
    bucket: example-ml-scratch
    public_address: false
    ssh_proxy: ada@bastion.example.com
    tags: {cost-centre: research}
    max_price: 6 # for one instance and hour

budget:
  monthly: 3000
  per_user: 1000
