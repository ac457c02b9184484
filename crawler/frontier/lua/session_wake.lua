-- Makes the first job in a session's `line` due. Answers whether it `woke` one.
--@include call keys
local line, missed = crawl .. 'line:' .. call.line, crawl .. 'line_missed:' .. call.line
redis.call('DEL', missed)  -- A first write that passes on a full Redis.
local member = redis.call('LPOP', line)
while member and not redis.call('ZSCORE', key.delayed, member) do member = redis.call('LPOP', line) end
if member then
  redis.call('ZADD', key.delayed, 'XX', now, member)
else
  -- For a job that found the session busy and is on its way into the line.
  redis.call('SET', missed, 1, 'PX', 5000)
end
return cmsgpack.pack({woke = member ~= false})
