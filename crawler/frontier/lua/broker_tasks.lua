-- Keeps links until they are published. Each of `tasks` is {member, kind, job_id, seed}. It is kept
-- if the run has not seen it, and no run has kept its job_id within `job_id_ttl`.
--@include call keys counts sets
redis.call('DEL', key.room)  -- A first write that passes on a full Redis: publishing frees them.
for _, task in ipairs(call.tasks) do
  local set = task[2] == 0 and open_set(key.seen(call.generation), call.bloom)
              or open_set(key.once(call.run))
  if add(set, task[1])
      and redis.call('SET', crawl .. 'published:' .. task[3], 1, 'NX', 'PX', call.job_id_ttl) then
    redis.call('HSET', crawl .. 'tasks', task[3], task[4])
    count('level', 'added', 1)
  end
end
save_sets()
save_counts()
return cmsgpack.pack({now = now})
