// Accepts a unit's shards in source order, as far as their results are those of one reading.
import { PipelineError, QUARANTINE_TABLE, rootTableName, type Schema, type Unit } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import { listSpecs } from '../lineage/table-plan.js';
import type { Session } from '../run/session.js';
import type {
  BaseSchemas,
  AcceptedShards,
  SplitRejection,
  Ref,
  ShardResult,
  SharedStorage,
  DestinationSnapshot,
} from './documents.js';
import { areDistinct, foldSchema } from './fold-schema.js';
import { findSchema } from './assign.js';

/** The `_mr_` columns of a table, at most. */
const OWN_COLUMNS = 4;

export interface FoldState {
  readonly ledger: Ref<AcceptedShards>;
  /** What the next shards start from. */
  readonly basis?: Ref<BaseSchemas>;
}

export interface SettleResult extends FoldState {
  /** How many of the results, from the first. */
  readonly accepted: number;
  /** The places of the others that must be extracted again. */
  readonly again: readonly number[];
}

const withoutTypes = ({ tables }: Schema): Schema => ({
  tables: tables.map((table) => ({ ...table, columns: table.columns.map((column) => ({ ...column, untyped: true })) })),
});

export function mayWiden(unit: Unit, { abilities }: Session): boolean {
  return (
    abilities.widensIntegers &&
    listSpecs(unit).every(({ options }) => (options.schemaContract?.dataType ?? 'evolve') === 'evolve')
  );
}

/** Adds the result's verdicts to those agreed so far, and gives the reason if it cannot be one shard among others. */
export function findSplitRejection(
  { verdicts, resources, portion }: Pick<ShardResult, 'verdicts' | 'resources' | 'portion'>,
  agreed: Map<string, string>,
): SplitRejection | undefined {
  if (portion?.needsOneReader) return { reason: portion.needsOneReader };
  const notes = (portion?.resources ?? []).flatMap((own, place) =>
    own.notes.map(([note, text]) => [`the reader's ${note} for "${resources[place]?.name}"`, text] as const),
  );
  for (const [subject, verdict] of [...verdicts, ...notes]) {
    if ((agreed.get(subject) ?? verdict) !== verdict) return { reason: `its shards disagree on ${subject}` };
    agreed.set(subject, verdict);
  }
  return undefined;
}

class Folder {
  private readonly mayWiden: boolean;

  constructor(
    unit: Unit,
    private readonly stored: readonly Schema[],
    private readonly session: Session,
  ) {
    this.mayWiden = mayWiden(unit, session);
  }

  isCurrent(base: BaseSchemas, folded: BaseSchemas): boolean {
    return folded.every((schema) => isDeepStrictEqual(schema, this.startOf(rootTableName(schema), base)));
  }

  /** The basis after a result that was extracted from `base`, or `undefined` if it must be extracted again. */
  after(result: ShardResult, base: BaseSchemas, folded: BaseSchemas): BaseSchemas | undefined {
    const isCurrent = this.isCurrent(base, folded);
    // What was refused or left out has left no trace in the schema, and might have fitted another.
    const leftOutRows = result.resources.some(({ counts }) => Object.keys(counts).length > 0);
    if (!isCurrent && (result.failure || leftOutRows || result.hasIdleDeletions)) return undefined;
    const next = new Map(folded.map((schema) => [rootTableName(schema).toLowerCase(), schema]));
    for (const { grown } of result.writes) {
      if (!grown || rootTableName(grown) === QUARANTINE_TABLE) continue;
      const root = rootTableName(grown).toLowerCase();
      const present = next.get(root);
      const schema =
        present && !isCurrent
          ? foldSchema(present, this.startOf(root, base), grown, { mayWiden: this.mayWiden })
          : grown;
      if (!schema) return undefined;
      next.set(root, schema);
    }
    return isCurrent || this.isWithinLimits([...next.values()]) ? [...next.values()] : undefined;
  }

  private startOf(root: string, base: BaseSchemas): Schema | undefined {
    const stored = findSchema(this.stored, root);
    if (!stored) return findSchema(base, root);
    return findSchema(base, root) ?? (this.session.options.refresh ? withoutTypes(stored) : { tables: stored.tables });
  }

  private isWithinLimits(basis: BaseSchemas): boolean {
    const { settings, abilities } = this.session;
    const tables = basis.flatMap((schema) => schema.tables);
    const mostColumns = Math.min(settings.maxColumns, (abilities.maxColumns ?? Infinity) - OWN_COLUMNS);
    return (
      areDistinct(tables.map(({ name }) => name)) &&
      tables.length <= settings.maxTables &&
      tables.every(({ columns }) => columns.length <= mostColumns)
    );
  }
}

function countBadRows({ resources }: ShardResult, totals: Map<string, number>, unit: Unit): void {
  for (const { name, counts } of resources) {
    const { maxBadRows = Infinity } = listSpecs(unit).find((spec) => spec.name === name)!.options;
    totals.set(name, (totals.get(name) ?? 0) + (counts.quarantinedRows ?? 0));
    if (totals.get(name)! > maxBadRows)
      throw new PipelineError(
        'BAD_ROW',
        `More than ${maxBadRows} rows of "${name}" are bad, which is the "maxBadRows".`,
      );
  }
}

/** `refs` are the results of the shards that follow those in the ledger. It throws what one reading would have thrown at the first of them that fails. */
export async function settle(
  unit: Unit,
  { schemas }: DestinationSnapshot,
  ledger: AcceptedShards,
  refs: readonly Ref<ShardResult>[],
  session: Session,
  shelf: SharedStorage,
): Promise<SettleResult | SplitRejection> {
  const results = await shelf.getEach(refs);
  const [agreed, badRows] = [new Map(ledger.verdicts), new Map(ledger.badRows)];
  for (const result of results) {
    const objection = findSplitRejection(result, agreed);
    if (objection) return objection;
  }
  const bases = new Map<Ref<BaseSchemas> | undefined, BaseSchemas>([[undefined, []]]);
  for (const { basis } of [ledger, ...results]) if (!bases.has(basis)) bases.set(basis, await shelf.get(basis!));
  const folder = new Folder(unit, schemas, session);
  let folded = bases.get(ledger.basis)!;
  const after = (result: ShardResult): BaseSchemas | undefined =>
    folder.after(result, bases.get(result.basis)!, folded);
  let accepted = 0;
  for (const result of results) {
    const next = after(result);
    if (!next) break;
    // Such as a column that is asked for, and that only other shards have.
    if (result.failure?.code === 'INVALID_OPTION') return { reason: 'its options do not suit one shard by itself' };
    if (result.failure) throw new PipelineError(result.failure.code, result.failure.message);
    countBadRows(result, badRows, unit);
    folded = next;
    accepted++;
  }
  const again = results.flatMap((result, place) => (place >= accepted && !after(result) ? place : []));
  const basis = isDeepStrictEqual(folded, bases.get(ledger.basis)) ? ledger.basis : await shelf.put(folded);
  const next: AcceptedShards = {
    accepted: [...ledger.accepted, ...refs.slice(0, accepted)],
    basis,
    verdicts: [...agreed],
    badRows: [...badRows],
  };
  return { ledger: await shelf.put(next), basis, accepted, again };
}
