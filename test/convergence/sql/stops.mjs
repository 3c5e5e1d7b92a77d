// The only reasons for which a run may stop. Any other stop fails the history.
//   message     what the error must say
//   isAllowed   whether what has happened to the table calls for this stop
//   cure        changes the code as the error says, and gives the options of the run to try next
import { mustFollow } from './types.mjs';

const REFRESH = { resources: ['t'], refresh: true };

/** A refresh of a table that has lost its key would make it append, so the code gives it one. */
function refresh({ code, key }) {
  if (code.disposition === 'merge' && key.length === 0) code.primaryKey = 'tag';
  return REFRESH;
}

function hasNarrowedType({ columns, typesByName }) {
  return columns.some(({ name, type }) => typesByName.get(name).some((earlier) => !mustFollow(earlier, type)));
}

export const STOPS = [
  {
    reason: "onSchemaChange is 'fail'",
    message: /run it once with onSchemaChange: 'follow'/,
    isAllowed: ({ code, touched, keysSinceRun, key, hasLostKey }) =>
      code.onSchemaChange === 'fail' && (touched.size > 0 || hasLostKey || keysSinceRun.size !== key.length),
    cure: () => ({ onSchemaChange: 'follow' }),
  },
  {
    reason: 'the table lost its key',
    message: /Give it a "primaryKey"/,
    isAllowed: ({ code, key }) => code.disposition === 'merge' && key.length === 0,
    cure({ code }) {
      code.primaryKey = 'tag';
      return {};
    },
  },
  {
    reason: 'no key finds the stored rows',
    message: /the key\b.*refresh: true/,
    isAllowed: ({ code, hasLostKey }) => code.disposition === 'merge' && hasLostKey,
    cure: () => REFRESH,
  },
  {
    reason: 'a type cannot hold the stored values',
    message: /might not survive.*refresh: true/,
    isAllowed: (world) => world.code.disposition !== 'replace' && hasNarrowedType(world),
    cure: refresh,
  },
  {
    reason: 'the table lost its key, and its cursor changed',
    message: /The stored cursor is.*refresh: true/,
    isAllowed: ({ code, key, hasChangedCursor }) =>
      code.disposition === 'merge' && key.length === 0 && hasChangedCursor,
    cure: refresh,
  },
  {
    reason: "an appended table's cursor changed",
    message: /cursor.*refresh: true/,
    isAllowed: ({ code, hasChangedCursor }) => code.disposition === 'append' && hasChangedCursor,
    cure: () => REFRESH,
  },
];
