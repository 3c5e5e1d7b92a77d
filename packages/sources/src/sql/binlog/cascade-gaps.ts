// A cascade that is not logged gives rows new values. Those are still found: in the snapshot that follows, or as the old
// row of a later change in the log. They are lost only if something else that is not logged reaches such a row first.
// The log does not say which rows a cascade has reached, so this stops the run if that may have happened.
// The same holds for the rows that a migration swaps into a table.
import type { ValueGaps } from '../changes/value-gaps.js';
import { isSameColumn, type Cascade } from './cascades.js';

/** A change of a parent's row that sets off a cascade. */
export interface ParentChange {
  /** It counts the log's statements. All that one statement does to a row is one change. */
  readonly statement: number;
  /** The bytes of the columns that are referred to, before the change and after it, if the log has them. */
  readonly oldKey?: string;
  readonly newKey?: string;
}

/** What one cascade has done to the table so far. */
interface Effect {
  readonly cascade: Cascade;
  readonly firstStatement: number;
  /** By each key that an update has made rows refer to, its statement. It is absent if the keys are not known. */
  newKeys: Map<string, number> | undefined;
}

const MAX_KEYS = 10_000;

/** Tells whether a later cascade may reach a row that an earlier one has changed. */
function mayReach(
  { cascade: earlier, firstStatement, newKeys }: Effect,
  later: Cascade,
  change: ParentChange,
): boolean {
  if (firstStatement === change.statement) return false;
  const hasSet = (name: string): boolean => earlier.through.some((each) => isSameColumn(each, name));
  // A delete sets null, and a row with a null in its foreign key has no parent.
  if (!earlier.onUpdateOf) return !later.through.some(hasSet);
  const isSameKey = [earlier, later].map(({ parent, through, refersTo }) =>
    JSON.stringify([parent, through, refersTo]),
  );
  if (isSameKey[0] !== isSameKey[1] || !newKeys || change.oldKey === undefined) return true;
  return (newKeys.get(change.oldKey) ?? change.statement) !== change.statement;
}

/** For one table that keeps its deleted rows, within one reading. */
export class CascadeGaps {
  private readonly effects = new Map<Cascade, Effect>();
  private hasSwappedRows = false;

  constructor(
    private readonly gaps: ValueGaps,
    private readonly hasHistory: boolean,
  ) {}

  /** For a cascade that deletes rows, or sets a column that loads. */
  note(cascade: Cascade, change: ParentChange): void {
    // Only a history needs the values that a row has between two updates.
    if (this.hasHistory || !cascade.sets) {
      this.checkSwappedRows();
      for (const effect of this.effects.values()) if (mayReach(effect, cascade, change)) this.report(effect);
    }
    if (!cascade.sets) return;

    const { statement, newKey } = change;
    const effect = this.effects.get(cascade) ?? { cascade, firstStatement: statement, newKeys: new Map() };
    this.effects.set(cascade, effect);
    if (newKey === undefined || effect.newKeys?.size === MAX_KEYS) effect.newKeys = undefined;
    else if (!effect.newKeys?.has(newKey)) effect.newKeys?.set(newKey, statement);
  }

  noteSwappedRows(): void {
    this.hasSwappedRows = true;
  }

  /** For a truncation or a migration, by which any row may go. */
  noteLostRows(): void {
    this.checkSwappedRows();
    for (const effect of this.effects.values()) this.report(effect);
  }

  private checkSwappedRows(): void {
    if (this.hasSwappedRows)
      this.gaps.report('a migration swapped rows into it, and they may have gone or changed before this run');
  }

  private report({ cascade }: Effect): void {
    this.gaps.report(
      `a change in "${cascade.parent.name}" may have cascaded into rows that then changed again, ` +
        'and this server logs neither',
    );
  }
}
