-- A crawl's current or last run, kept on its first shard:
--   id, previous, generation (of the seen set), state (running or finished), began, ended
--   start       unplanned (only seeds so far), pending or done; start_owner until start_until
--   given, resolved    the spider's arguments, as JSON
--   start_error, refusal    why start() failed, and why robots.txt refused one of its requests
--   replay             set if it only runs replayed jobs and their children
--   partial            set if it was ended early, or `given_up`, which says why
--   skips_as, close_as    while it is being ended early: its jobs' skip reason, and Scrapy's
--   reset_until        set while a reset is under way, and after one that was cut off

-- A first write that passes on a full Redis: workers must be able to go on and drain it.
redis.call('DEL', key.room)
local run = read_hash(key.run)

local function set_run(fields)
  for name, value in pairs(fields) do
    run[name] = tostring(value)
    redis.call('HSET', key.run, name, run[name])
  end
end

local function live_workers()
  for _, worker in ipairs(redis.call('ZRANGEBYSCORE', key.workers, '-inf', now, 'LIMIT', 0, 100)) do
    redis.call('ZREM', key.workers, worker)
    redis.call('HDEL', key.worker_info, worker)
  end
  return redis.call('ZCOUNT', key.workers, now, '+inf')
end

local function check_in()
  redis.call('ZADD', key.workers, now + call.lease, call.worker)
  redis.call('HSET', key.worker_info, call.worker, call.info)
end

local function answer(accepted)
  return cmsgpack.pack({run = run, workers = live_workers(), accepted = accepted, now = now,
                        endings = redis.call('ZCARD', endings)})
end
