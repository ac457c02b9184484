-- The board on which workers that read brokers say what they hold. A broker does not count
-- messages that are delivered and not yet acknowledged, and a run must not end without them.
--
-- worker, limit   who reports, and for how long a broker lets it keep messages in silence
-- held, busy      its messages by queue, and whether it had any since its last report
-- leave           takes its report down
-- survey          also answer busy_at and heard_at (the latest and the oldest of all), and held
-- Always answers paused, and lanes: the spill lane of each crowded host.
--@include call keys
local board = crawl .. 'readers'
redis.call('DEL', key.room)  -- A first write that passes on a full Redis.
if call.leave then
  redis.call('HDEL', board, call.worker)
elseif call.worker then
  local last = redis.call('HGET', board, call.worker)
  local busy_at = call.busy and now or last and cmsgpack.unpack(last).busy_at or 0
  redis.call('HSET', board, call.worker,
             cmsgpack.pack({at = now, busy_at = busy_at, limit = call.limit, held = call.held}))
end

local reply = {now = now, lanes = read_hash(crawl .. 'spill_lanes'),
               paused = redis.call('HEXISTS', key.paused, '*') == 1}
if call.survey then
  reply.busy_at, reply.heard_at, reply.held = 0, now, {}
  for worker, packed in pairs(read_hash(board)) do
    local report = cmsgpack.unpack(packed)
    if report.at + report.limit < now then
      redis.call('HDEL', board, worker)
    else
      reply.busy_at = math.max(reply.busy_at, report.busy_at)
      if worker ~= call.worker then reply.heard_at = math.min(reply.heard_at, report.at) end
      for queue, count in pairs(report.held) do reply.held[queue] = (reply.held[queue] or 0) + count end
    end
  end
end
return cmsgpack.pack(reply)
