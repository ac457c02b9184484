-- A policy is one worker's limits: {delay, concurrency, jitter, interval, burst} for '*', for
-- '=' and a host, or for '.' and a domain. A host gets the strictest of every live policy of
-- every crawl that is using it.
local live_policies, default_limits = {}, {}

local function policies_of(of_crawl)
  if not live_policies[of_crawl] then
    live_policies[of_crawl] = redis.call('ZRANGEBYSCORE', key.policies(of_crawl), now_digits, '+inf')
  end
  return live_policies[of_crawl]
end

local function limits_in(id, host)
  local policy = key.policy(id)
  if not default_limits[id] then
    local packed = redis.call('HGET', policy, '*')
    if not packed then return nil end
    default_limits[id] = {cmsgpack.unpack(packed), redis.call('HLEN', policy) > 1}
  end
  if default_limits[id][2] then
    local names, domain = {'=' .. host}, host
    while domain do
      names[#names + 1] = '.' .. domain
      domain = string.match(domain, '%.(.+)')
    end
    for _, packed in ipairs(redis.call('HMGET', policy, unpack(names))) do
      if packed then return cmsgpack.unpack(packed) end
    end
  end
  return default_limits[id][1]
end

-- The limits of every host that only this crawl uses, if none of its policies names a host or domain.
local common

local function strictest(host, crawls, is_shared)
  if common and not is_shared then return common end
  local is_common = not is_shared
  local all = {delay = 0, concurrency = math.huge, jitter = 1, interval = 0, burst = math.huge}
  for of_crawl in pairs(crawls) do
    for _, id in ipairs(policies_of(of_crawl)) do
      local one = limits_in(id, host)
      if one then
        is_common = is_common and not default_limits[id][2]
        all.delay = math.max(all.delay, one[1])
        all.concurrency = math.min(all.concurrency, one[2])
        all.jitter = math.min(all.jitter, one[3])
        if one[4] > 0 then
          all.interval, all.burst = math.max(all.interval, one[4]), math.min(all.burst, one[5])
        end
      end
    end
  end
  if is_common then common = all end
  return all
end
