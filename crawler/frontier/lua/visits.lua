-- Deletes the entries `moved` from the log of visits, and answers with the next `count`: their
-- `ids`, and their `visits` joined. With `turn`, it answers with none if another caller was given
-- some within that many milliseconds. A repeat gets the same entries, or none until its next turn.
--@include call keys
-- A first write that passes on a full Redis, since moving visits frees memory.
redis.call('DEL', key.room)
if #call.moved > 0 then redis.call('XDEL', key.visits, unpack(call.moved)) end
local ids, visits = {}, {}
if call.count > 0 and redis.call('XLEN', key.visits) > 0
    and (call.turn == 0 or redis.call('SET', key.visits_turn, 1, 'NX', 'PX', call.turn)) then
  for i, entry in ipairs(redis.call('XRANGE', key.visits, '-', '+', 'COUNT', call.count)) do
    ids[i], visits[i] = entry[1], entry[2][2]
  end
end
return cmsgpack.pack({ids = ids, visits = table.concat(visits)})
