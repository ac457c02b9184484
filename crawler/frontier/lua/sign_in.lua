-- One identity's sign-ins to one site. KEYS[1] is a hash of
--   round       how many have begun
--   by, until   the job that began the one under way, and when that is given up as lost
--   futile, at  how many in a row got no job through, and when the last of them began
-- `act` is what a job of `round` does:
--   look      nothing
--   begin     it met a sign-in page, so it begins the next, unless one has begun since
--   go_on     a step of the sign-in is under way
--   finish    the last step has ended
--   worked    a job that had waited is done
-- Answers the `round`, who began one that is under way (`by`), and whether it is `given_up`.
--@include call
local MOST_FUTILE, GIVE_UP_FOR = 3, 3600 * 1000
local state = read_hash(KEYS[1])
local round, futile = tonumber(state.round) or 0, tonumber(state.futile) or 0
local by = (tonumber(state['until']) or 0) > now and state.by or nil
local reply = {}

local function write(...)
  redis.call('DEL', KEYS[1] .. ':none')  -- A first write that passes on a full Redis.
  redis.call('HSET', KEYS[1], ...)
  redis.call('PEXPIRE', KEYS[1], call.ttl)
end

if call.round == round then
  if call.act == 'begin' and not by then
    -- Sites lock an account that keeps failing. A replay says that somebody has seen to it.
    if (tonumber(state.at) or 0) < math.max(now - GIVE_UP_FOR, call.replayed_at) then futile = 0 end
    reply.given_up = futile >= MOST_FUTILE or not call.may_begin
    if not reply.given_up then
      round, by = round + 1, call.job
      write('round', round, 'by', by, 'until', now + call.patience, 'futile', futile + 1, 'at', now)
    end
  elseif call.act == 'go_on' and by then
    write('until', now + call.patience)
  elseif call.act == 'finish' then
    write('until', 0)
  elseif call.act == 'worked' then
    write('futile', 0)
  end
end
reply.round, reply.by = round, by
return cmsgpack.pack(reply)
