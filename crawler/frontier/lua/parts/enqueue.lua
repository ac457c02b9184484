-- New jobs. Each is {member, kind, host, pool, priority, id, payload, extras}: it is queued if its
-- member is new to the seen set (kind 0) or to the run's set of unfiltered jobs (kind 1).
-- Extras: mark (a member that lets `why` know the URL), job_id, tally, front, dead (a class),
-- revisit (the job is known while its next visit is recorded).
-- Returns the positions, from 0, of the jobs that were already known.
local function enqueue(jobs)
  local known = {}
  for position, new in ipairs(jobs) do
    local extras = new[8] or {}
    local set = new[2] == 0 and open_set(key.seen(call.generation), call.bloom)
                or open_set(key.once(call.run))
    if add(set, new[1])
        and not (extras.revisit and redis.call('HEXISTS', key.revisits, new[1]) == 1)
        and (not extras.job_id
             or redis.call('SET', key.job_id(extras.job_id), 1, 'NX', 'PX', call.job_id_ttl)) then
      local job = {new[3], new[4], new[5], make_entry(new[6], now, 0, new[7])}
      if extras.dead then bury(job, extras.dead) else push(job, call.lifo or extras.front) end
      if extras.mark then add(set, extras.mark) end
      -- An unfiltered request is the URL's visit, and records the next one itself.
      if extras.revisit and extras.mark and redis.call('HDEL', key.revisits, extras.mark) == 1 then
        redis.call('ZREM', key.revisit_due, extras.mark)
      end
      if extras.tally then count('tally', extras.tally, 1) end
      count('level', 'added', 1)
    else
      known[#known + 1] = position - 1
    end
  end
  return known
end
