import type { Unit } from '@millrace/core';
import { rootTableName } from '../extract/package-output.js';
import { specsOf } from '../run/check-units.js';
import type { Session } from '../run/session.js';

const MOST_UNITS_AT_ONCE = 32;

/** The sizes of the stretches of units that may be extracted at once. A unit must know what an earlier one stored in its tables. */
export function groupsOf(units: readonly Unit[], session: Session): number[] {
  const sizes: number[] = [];
  let taken: Set<string> | undefined;
  for (const unit of units) {
    const given = specsOf(unit).map(({ name, options: { table = name } }) => table);
    const tables = given.flatMap((table) =>
      typeof table === 'string' ? rootTableName(table, session).toLowerCase() : [],
    );
    // A refresh may change a later unit's state, and a function may name any table.
    const isAlone = session.options.refresh === true || tables.length < given.length;
    if (!taken || isAlone || sizes.at(-1) === MOST_UNITS_AT_ONCE || tables.some((table) => taken!.has(table))) {
      sizes.push(0);
      taken = new Set();
    }
    sizes.push(sizes.pop()! + 1);
    taken = isAlone ? undefined : new Set([...taken, ...tables]);
  }
  return sizes;
}
