// `pipeline.verify()`: compares each unit's source with its tables, value by value, and reports what differs.
import { withinMemory } from '@millrace/columnar';
import {
  PipelineError,
  type RowSample,
  type TableVerdict,
  type Unit,
  type VerifyOptions,
  type VerifyReport,
} from '@millrace/core';
import { getUnitId } from '../extract/scheduling/extractor.js';
import { compare, toOrderedValue } from '../incremental/ordered-value.js';
import { planTables } from '../lineage/table-plan.js';
import { reworded, toPipelineError } from '../run/failure.js';
import type { SealedPackage } from '../packages/store.js';
import type { Session } from '../run/session.js';
import { finishPackages } from '../run/stages.js';
import type { ComparedRows } from './compared-rows.js';
import type { Difference } from './key-tally.js';
import { LogComparison } from './log-comparison.js';
import { findLogRepairObstacle, repairLogRows } from './log-repair.js';
import { findRepairObstacle, repairRows, selectRepairs } from './repair.js';
import { askDestination, readCatalog } from './reread.js';
import { planKey } from './table-key.js';
import { UnitComparison } from './unit-comparison.js';
import { UnitTables } from './unit-tables.js';

const MAX_KEYS_SHOWN = 20;
/** Of more differences than this at a time, the keys that are shown are not the very first. */
const MAX_KEYS_SORTED = 1000;

type NamedKey = RowSample['keys'][number];

const createSample = (): RowSample => ({ count: 0, keys: [] });

function compareKeys(first: NamedKey, second: NamedKey): number {
  for (const [path, value] of Object.entries(first)) {
    const [own, other] = [toOrderedValue(value), toOrderedValue(second[path])];
    const order = own && other && compare(own, other);
    if (order) return order;
  }
  return 0;
}

function addToSample(sample: RowSample, { key: plan }: ComparedRows, differences: readonly Difference[]): void {
  const nameKey = ({ key, isNamedBySource }: Difference): NamedKey => {
    // The rows of a follower whose parent is gone have only their link.
    const paths = plan.link && !isNamedBySource ? [plan.link.column] : plan.paths;
    return Object.fromEntries(paths.map((path, index) => [path, key[index] ?? null]));
  };
  const keys = [...sample.keys, ...differences.slice(0, MAX_KEYS_SORTED).map(nameKey)];
  sample.count += differences.length;
  sample.keys = keys.sort(compareKeys).slice(0, MAX_KEYS_SHOWN);
}

const countFaults = ({ missing, extra, different }: TableVerdict): number =>
  missing.count + extra.count + different.count;

export class Verification {
  private readonly verdicts = new Map<string, TableVerdict>();
  private readonly skipped = new Map<string, string>();
  private readonly units: readonly Unit[];

  /** Throws if a resource that was asked for cannot be compared, or if none can. */
  constructor(
    units: readonly Unit[],
    private readonly options: VerifyOptions,
  ) {
    this.units = units.filter((unit) => this.admit(unit));
    if (this.units.length === 0 || (this.skipped.size > 0 && options.resources)) throw this.nothingToVerify();
  }

  get report(): VerifyReport {
    return {
      matches: [...this.verdicts.values()].every((verdict) => countFaults(verdict) === 0),
      tables: Object.fromEntries(this.verdicts),
      skipped: Object.fromEntries(this.skipped),
    };
  }

  async run(session: Session): Promise<void> {
    const { store, recorder, signal } = session;
    await withinMemory(session.settings, async () => {
      // A package that waits would later put its older rows over the repaired ones.
      if (this.options.repair)
        await finishPackages(await store.list('extracted', 'normalized'), ['normalize', 'load'], session);
      for (const unit of this.units) {
        try {
          if (recorder.failures.length > 0) return;
          if (unit.changeLog) await this.verifyLog(unit, session);
          else if (this.options.repair) await this.repair(unit, session);
          else await this.compare(unit, session);
        } catch (error) {
          signal.throwIfAborted();
          const failure = toPipelineError(error, 'SOURCE_FAILED');
          throw reworded(failure, `Cannot verify "${recorder.label(getUnitId(unit))}": ${failure.message}`);
        }
      }
      // Only an open log shows whether it can be compared.
      if (this.verdicts.size === 0 && this.units.every(({ changeLog }) => changeLog)) throw this.nothingToVerify();
    });
  }

  private nothingToVerify(): PipelineError {
    const [firstSkipped] = this.skipped;
    const problem = firstSkipped
      ? `"${firstSkipped[0]}" cannot be verified. ${firstSkipped[1]}`
      : 'There is no resource to verify.';
    return new PipelineError('INVALID_OPTION', problem);
  }

  /** Notes the unit's resources that cannot be compared, and tells whether it has any that can. */
  private admit(unit: Unit): boolean {
    if (unit.failure || unit.changeLog) return true;
    const plans = planTables(unit).filter(({ loadsTable }) => loadsTable);
    for (const plan of plans) {
      if (!planKey(plan)) this.skipped.set(plan.name, 'It has no key to tell its rows by. Give it a "primaryKey".');
    }
    return plans.some((plan) => planKey(plan));
  }

  private ensureVerdict({ name }: ComparedRows): TableVerdict {
    const samples = {
      missing: createSample(),
      extra: createSample(),
      different: createSample(),
      newer: createSample(),
    };
    const verdict = this.verdicts.get(name) ?? { rows: 0, ...samples, uncompared: [] };
    this.verdicts.set(name, verdict);
    return verdict;
  }

  private async open(unit: Unit, session: Session): Promise<UnitComparison> {
    if (unit.failure) throw unit.failure;
    return new UnitComparison(await UnitTables.open(unit, await readCatalog(session), 'values', session), session);
  }

  private async compare(unit: Unit, session: Session): Promise<void> {
    const readLastLoad = async (): Promise<string | undefined> =>
      (await askDestination(session, () => session.client.readLoads({ ...getUnitId(unit), limit: 1 })))[0]?.loadId;
    const lastLoad = await readLastLoad();
    const comparison = await this.open(unit, session);
    let hasFaults = false;
    for await (const { table, differences } of comparison.findDifferences()) {
      this.record(table, differences);
      hasFaults ||= differences.some(({ isNewer }) => !isNewer);
    }
    await this.conclude(comparison.tables.tables);
    if (hasFaults && lastLoad !== (await readLastLoad()))
      throw new PipelineError('ALREADY_RUNNING', 'A run changed its tables while they were compared. Verify it again.');
  }

  /** Compares, mends, and compares again, so that the report says how the tables are now. */
  private async repair(unit: Unit, session: Session): Promise<void> {
    const comparison = await this.open(unit, session);
    let differs = false;
    for await (const { table, differences } of comparison.findDifferences()) {
      differs ||= differences.length > 0;
      const repairs = selectRepairs(table, differences, comparison.tables);
      if (repairs.length === 0) continue;
      const obstacle = findRepairObstacle(table, comparison.tables, session);
      await this.mend(table, repairs, obstacle ?? repairRows(comparison, table, repairs, session), session);
      if (session.recorder.failures.length > 0) return;
    }
    await (differs ? this.compare(unit, session) : this.conclude(comparison.tables.tables));
  }

  /** Loads the packages that mend some rows, or notes the obstacle that is given in their place. */
  private async mend(
    table: ComparedRows,
    repairs: readonly Difference[],
    packages: AsyncIterable<SealedPackage> | string,
    session: Session,
  ): Promise<void> {
    const verdict = this.ensureVerdict(table);
    if (typeof packages === 'string') {
      verdict.repairObstacle = packages;
      return;
    }
    for await (const sealed of packages) {
      await finishPackages([sealed], ['normalize', 'load'], session);
      if (session.recorder.failures.length > 0) return;
    }
    verdict.repairs ??= createSample();
    addToSample(verdict.repairs, table, repairs);
  }

  /** Under `repair` it mends first, and then compares anew, so that the report says how the tables are now. */
  private async verifyLog(unit: Unit, session: Session): Promise<void> {
    if (this.options.repair) await LogComparison.use(unit, session, (opened) => this.repairLog(opened, session));
    if (session.recorder.failures.length > 0) return;
    const isComparable = await LogComparison.use(unit, session, async (comparison) => {
      for await (const { table, differences } of comparison.findDifferences()) this.record(table, differences);
      for (const [name, reason] of comparison.skipped) this.skipped.set(name, reason);
      await this.conclude(comparison.tables);
    });
    if (!isComparable) this.skipped.set(unit.resource.name, 'Its change log has no "readTables".');
  }

  private async repairLog(comparison: LogComparison, session: Session): Promise<void> {
    for await (const { table, differences } of comparison.findDifferences()) {
      const repairs = differences.filter(({ isNewer }) => !isNewer);
      if (repairs.length === 0) continue;
      const obstacle = findLogRepairObstacle(comparison, table);
      await this.mend(table, repairs, obstacle ?? repairLogRows(comparison, table, repairs, session), session);
      if (session.recorder.failures.length > 0) return;
    }
  }

  private record(table: ComparedRows, differences: readonly Difference[]): void {
    const verdict = this.ensureVerdict(table);
    // A row that this resource lacks may be another's, where nothing tells their rows apart.
    const own = table.stored?.lookalike ? differences.filter(({ kind }) => kind !== 'extra') : differences;
    for (const kind of ['missing', 'extra', 'different', 'newer'] as const) {
      const ofKind = own.filter((each) => (each.isNewer ? 'newer' : each.kind) === kind);
      addToSample(verdict[kind], table, ofKind);
    }
  }

  private async conclude(tables: readonly ComparedRows[]): Promise<void> {
    for (const table of tables) {
      const verdict = this.ensureVerdict(table);
      verdict.rows += table.keyedRows + table.keylessRows;
      verdict.extra.count += (await table.stored?.countOrphans(table.fields)) ?? 0;
      verdict.uncompared = [...new Set([...verdict.uncompared, ...table.uncompared])];
    }
  }
}
