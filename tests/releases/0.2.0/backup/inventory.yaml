budget:
  monthly: 100
burst:
  come_home: false
  max_wait: 10s
cloud:
  aws:
    access_key_id: sandbox
    endpoint_url: http://127.0.0.1:33447
    idle_timeout: 0s
    regions:
    - us-east-1
    - us-west-2
    secret_access_key: sandbox
    ssh_from: 127.0.0.0/8
machines:
- host: ws1
  workdir: ~/hybridrun
ssh_config: sandbox/ssh_config
timeouts:
  settle: 0.3s
