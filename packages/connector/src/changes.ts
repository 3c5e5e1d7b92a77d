// The part of `millrace/connector` for change capture. docs/change-logs.md shows it at work.
import { checkOptions, rules, type ChangeLogResource, type DynamicSource } from '@millrace/core';
import { defineDynamicSource } from './define-source.js';

export { checkChangeOptions, lostPosition, reportGap, type ChangeOptions } from './change-rules.js';
export type {
  Alteration,
  BatchedChange,
  ChangeBatch,
  ChangeColumn,
  ChangeLag,
  ChangeLog,
  ChangeLogContext,
  ChangeLogResource,
  ChangePage,
  ChangeTable,
  Checkpoint,
  CommitInterval,
  CurrentRows,
  CurrentTable,
  HeldObject,
  RowChanges,
  Truncation,
} from '@millrace/core';

/**
 * Makes a source of one change log. `name` is the source's, and its one resource is called `changes`. For several
 * logs, or plain resources beside one, give `ChangeLogResource` objects from `defineDynamicSource`.
 */
export function defineChangeSource<Position>(log: ChangeLogResource<Position>): DynamicSource {
  const { text, object, callable } = rules;
  const allowed = { name: text, options: object, commitEvery: object, open: callable, listHeld: callable };
  checkOptions('defineChangeSource()', log, allowed, ['name', 'open']);
  return defineDynamicSource({ name: log.name }, async () => [{ ...log, name: 'changes' }]);
}
