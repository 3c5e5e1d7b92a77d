import type { Unit } from '@millrace/core';
import { listSpecs } from '../lineage/table-plan.js';
import type { Session } from '../run/session.js';
import { mustWaitFor } from '../run/unit-order.js';

const MOST_UNITS_AT_ONCE = 32;

/** The sizes of the stretches of units that may be extracted at once. A unit must know what an earlier one stored in its tables. */
export function planGroupSizes(units: readonly Unit[], session: Session): number[] {
  // A refresh may take away a later unit's rows, and a function may name any table.
  const isAlone = (unit: Unit): boolean =>
    session.options.refresh === true || listSpecs(unit).some(({ options }) => typeof options.table === 'function');
  const groups: Unit[][] = [];
  for (const unit of units) {
    const group = groups.at(-1);
    const mustWait = (earlier: Unit): boolean =>
      isAlone(earlier) || isAlone(unit) || mustWaitFor(unit, earlier, session);
    if (group && group.length < MOST_UNITS_AT_ONCE && !group.some(mustWait)) group.push(unit);
    else groups.push([unit]);
  }
  return groups.map(({ length }) => length);
}
