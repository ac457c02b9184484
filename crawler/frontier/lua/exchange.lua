-- One worker's business with one shard, in one atomic step: queue new jobs, free permits, settle
-- leases, renew the rest, and lease more. Each change of state is a file in parts/.
--
-- owner, seq        who holds the leases, and the number of its call. A repeat gets the same answer
-- run, generation   the caller's run, and which seen set that uses
-- planned           whether the caller knows that run to have been given its spider arguments
-- ending            whether it knows that run to be ending early
-- has_locals        whether it has local requests whose end Redis has yet to hear
-- paid              whether the answers that follow these jobs free as much memory as they take
-- renewed           when Redis last said that it had renewed the tenure
-- jobs, releases, answers, asks, want, waiting (hosts with permits not yet used), reap
-- A call leaves out its empty lists.
--
-- Answers with a status:
--   ok     done; with known, first_token, permits, marks, asked, holds, due, drain, suspects,
--          withheld, hung, renewed
--   full   Redis is out of memory: the tenure is renewed and nothing else was done; with known
--   lost   the tenure expired, or Redis forgot some of its calls. Its jobs are no longer its own
--   stale  a later run has begun
--@include call keys counts sets enter queues deliveries policy
-- The leased jobs go beside the answer, so that keeping that for a repeat does not store them twice.
local first_token, attached = call.seq * 4096, {}
--@lazy rare: letters fates followers claims outcomes
--@lazy queueing: enqueue
--@lazy settling: settle
--@lazy leasing: limits permits plain_hosts trouble feedback lease
local jobs, releases, answers, asks, want = call.jobs, call.releases, call.answers, call.asks, call.want or 0
local is_leasing = releases or asks or want > 0
if answers then settling().check_outcomes(answers) end
-- A tenure is one owner's record: its last call, and the answer to it.
local tenure = key.tenure(call.owner)

-- A busy worker calls far more often than its tenure needs renewing. A renewal lasts `slack` longer
-- than a lease, and so stands for the calls that follow within that time.
local slack, since_renewal = math.floor(math.min(call.lease / 100, 100)), now - (call.renewed or 0)
local renews = since_renewal < 0 or since_renewal >= slack

local function renew()
  redis.call('ZADD', key.owners, digits(now + call.lease + slack), call.owner)
  redis.call('SET', key.alive(call.owner), '1', 'PX', digits(call.lease + slack))
end

local function refuse(status)
  rare().end_tenure(call.owner, rare().hand_back)
  save_counts()
  return cmsgpack.pack({status = status, now = now})
end

local function answer(reply)
  reply.now = now
  local packed = cmsgpack.pack(reply)
  redis.call('HSET', tenure, 'seq', digits(call.seq), 'reply', packed)
  return attached[1] and {packed, attached} or packed
end

local function answer_again(packed)
  local reply = cmsgpack.unpack(packed)
  for i = 1, #(reply.permits or {}) do
    attached[i] = redis.call('HGET', key.leases(call.owner), digits(reply.first_token + i - 1))
  end
  return {packed, attached}
end

-- A run that began with seeds can be planned later. Its workers hear of that by their heartbeat,
-- which may come after the first jobs that need the arguments.
local function note_planning()
  if call.planned and jobs then redis.call('HSET', key.level, 'planned', digits(call.run)) end
end

local function lacks_arguments()
  return call.planned == false and tonumber(redis.call('HGET', key.level, 'planned')) == call.run
end

-- Redis checks its memory only at a script's first write. New jobs must pass that check; all else
-- goes on, since it frees memory. Neither command changes anything, and the DEL always passes.
local checked = jobs and not call.paid and redis.pcall('SET', key.room, '1', 'XX')
local full = checked and checked.err
if full and not string.find(checked.err, 'OOM') then return checked end
if full or not jobs or call.paid then redis.call('DEL', key.room) end

local last = redis.call('HMGET', tenure, 'seq', 'reply')
local last_seq = tonumber(last[1]) or 0
if call.seq <= last_seq then
  renew()
  return answer_again(last[2])
end
if call.seq > last_seq + 1 or renews and not renew_policy(slack) then return refuse('lost') end
if not enter_run() then return refuse('stale') end
if renews then renew() end
if full then return answer({status = 'full', known = queueing().already_known(jobs)}) end

math.randomseed(call.random)
note_planning()
-- Most calls find none of these, and one command says so.
local is_ordinary = redis.call('EXISTS', key.replayed, key.local_owners, key.run_ends, key.paused,
                               key.garbage, key.followers) == 0
local any_replayed = not is_ordinary and redis.call('EXISTS', key.replayed) == 1
local reply = {status = 'ok', known = {}, renewed = renews and now or nil}

local function reap()
  for _, owner in ipairs(redis.call('ZRANGEBYSCORE', key.owners, '-inf', now_digits, 'LIMIT', '0', '4')) do
    rare().end_tenure(owner, rare().expire)
  end
end

local function serve()
  if jobs then reply.known, reply.hung = queueing().enqueue(jobs, any_replayed) end
  if releases then leasing().release_all(releases) end
  if answers then settling().settle(answers, any_replayed) end
  -- A call that waited out an outage finds every worker late.
  if renews and call.reap and not call.is_repeat then reap() end
  if call.has_locals or not is_ordinary then note_locals() end
  -- `following` is set if this call has looked, and so may have added the first.
  if (following or not is_ordinary) and (count_following() or 0) > 0 then rare().settle_followers() end
  if call.ending then redis.call('SET', key.run_ends, call.run, 'PX', 2000) end
  local first_delayed = promote_due(call.ending and math.huge or now)

  if releases then leasing().wake() end
  if asks then
    reply.asked = {}
    for i, request in ipairs(asks) do reply.asked[i] = leasing().ask(request[1], request[2]) end
  end
  if want > 0 and lacks_arguments() then
    reply.withheld = call.run
  elseif want > 0 then
    leasing().lease(reply, first_delayed, is_ordinary)
  end
  if call.waiting then
    reply.holds = {}
    for i, score in ipairs(redis.call('ZMSCORE', key.holds, unpack(call.waiting))) do
      if score and tonumber(score) > now then table.insert(reply.holds, {call.waiting[i], score - now}) end
    end
  end
  if not is_ordinary then sweep_sets() end
end

-- Redis does not roll back a script that fails. What it did until then must be on record, or jobs
-- would be nowhere, or the run would look finished. Its permits reach nobody, and are not saved.
local succeeded, failure = pcall(serve)
if want > 0 then leasing().save_leases() end
save_sets()
save_counts()
if not succeeded then
  -- Ends the tenure at its next call. A repeat would give this call's tokens to other jobs.
  redis.call('HSET', tenure, 'seq', '-1')
  if jobs then queueing().forget_unqueued(jobs) end
  error(failure, 0)
end
if is_leasing then leasing().save_hosts() end
return answer(reply)
