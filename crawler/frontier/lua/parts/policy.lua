-- The caller's own limits, which limits.lua reads.
local POLICY_TTL = 3600000

-- False if the caller's policy is gone and must be sent again.
local function renew_policy(slack)
  local policy, policies = key.policy(call.policy), key.policies(crawl)
  if call.limits then
    for name, limits in pairs(call.limits) do redis.call('HSET', policy, name, cmsgpack.pack(limits)) end
  end
  -- A leaving worker's policy stays a moment, until others that share it have renewed it.
  redis.call('ZADD', policies, digits(now + (call.leave and 1500 or call.lease + slack)), call.policy)
  if call.limits or call.leave then redis.call('ZREMRANGEBYSCORE', policies, '-inf', now_digits) end
  return redis.call('PEXPIRE', policy, digits(call.lease + POLICY_TTL)) == 1
end
