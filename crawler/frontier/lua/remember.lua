-- Adds `members` to the seen set of `generation` without queueing anything. Answers `added`.
--@include call keys sets
local set, added = open_set(key.seen(call.generation), call.bloom), 0
for _, member in ipairs(call.members) do
  if add(set, member) then added = added + 1 end
end
save_sets()
return cmsgpack.pack({added = added})
