# Workstations first, and spot instances when the queue backs up. docs/aws.md has the set-up.
machines: [ws1, ws2]

cloud:
  aws:
    regions: [us-east-1, us-west-2] # the cheapest is used; the bucket is in the first
    ssh_from: 203.0.113.0/24 # where the scheduler connects from
    max_instances: 8
    idle_timeout: 120s # how long an instance waits for another job

budget: # in US dollars; without one, nothing is rented
  monthly: 500
  total: 10000 # a grant
  until: 2030-06-30 # and its last day

cleanup:
  idle_after: 2h # when `hybridrun cleanup` reports an idle GPU instance

burst:
  slowdown: 6% # how much later jobs may end; more saves money, and less saves time
  max_wait: 1d # the longest that a job waits for a GPU of your own
