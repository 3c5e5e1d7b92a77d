// Decides, at the start of a distributed run, which units may be extracted at the same time.
import type { Unit } from '@millrace/core';
import { listSpecs } from '../lineage/table-plan.js';
import type { Session } from '../run/session.js';
import { mustWaitFor } from '../run/unit-order.js';

const MAX_GROUP_SIZE = 32;

/**
 * Splits the units into consecutive groups that may be extracted at once, and returns their sizes. A unit starts a new
 * group if it must know what an earlier one stored in its tables.
 */
export function planGroupSizes(
  units: readonly Unit[],
  session: Pick<Session, 'settings' | 'abilities' | 'options'>,
): number[] {
  // A refresh may take away a later unit's rows, and a function may name any table.
  const mustRunAlone = (unit: Unit): boolean =>
    session.options.refresh === true || listSpecs(unit).some(({ options }) => typeof options.table === 'function');
  const groups: Unit[][] = [];
  for (const unit of units) {
    const group = groups.at(-1);
    const mustWait = (earlier: Unit): boolean =>
      mustRunAlone(earlier) || mustRunAlone(unit) || mustWaitFor(unit, earlier, session);
    if (group && group.length < MAX_GROUP_SIZE && !group.some(mustWait)) group.push(unit);
    else groups.push([unit]);
  }
  return groups.map(({ length }) => length);
}
