-- Leases out of the usual order: of jobs that must run alone, and of those that are to be skipped.
local DRAIN_FOR = 2000

-- True if the caller is to finish what it holds, so that it can take a job that must run alone.
local function lease_solo(pool)
  if (lowest_score(key.ready(pool .. SOLO)) or math.huge) > now + LOOKAHEAD then return false end
  if call.empty_handed then
    lease_round(pool, SOLO, 1, 1)
    if leased > 0 then redis.call('SET', key.solo_wait, 1, 'PX', SOLO_WAIT) end
    return false
  end
  if (redis.call('GET', key.drainer) or call.owner) ~= call.owner then return false end
  redis.call('SET', key.drainer, call.owner, 'PX', DRAIN_FOR)
  return true
end

-- A run that is ended early has its jobs skipped, whatever their pool and whatever holds them up.
local function lease_to_skip(all_pools)
  for _, pool in ipairs(all_pools) do
    for _, suffix in ipairs({'', SUSPECT, SOLO}) do
      for _, name in ipairs(redis.call('ZRANGE', key.ready(pool .. suffix), 0, call.want)) do
        if leased >= call.want then return end
        local at = lease_from(pool, suffix, name, call.want - leased)
        if at then
          redis.call('ZADD', key.ready(pool .. suffix), at, name)
        else
          redis.call('ZREM', key.ready(pool .. suffix), name)
        end
      end
    end
  end
end
