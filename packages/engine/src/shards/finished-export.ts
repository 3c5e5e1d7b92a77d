// Hands the data files that the workers have written to a load's commit.
import { rootTableName, type ExportedTable, type Schema, type TableData, type Write } from '@millrace/core';
import { isDeepStrictEqual } from 'node:util';
import type { ExportPlan, ExportResult, Ref, SharedStorage } from './documents.js';

/** How a load's export ended. Without `results` it has failed, and the commit writes the files itself. */
export interface ExportOutcome {
  readonly exportPlan: Ref<ExportPlan>;
  readonly results?: readonly Ref<ExportResult>[];
}

export class FinishedExport {
  private constructor(
    private readonly plan: ExportPlan,
    readonly results: readonly ExportResult[],
    private readonly storage: SharedStorage,
  ) {}

  static async read(outcome: ExportOutcome, storage: SharedStorage): Promise<FinishedExport | undefined> {
    if (!outcome.results) return undefined;
    const [plan, results] = await Promise.all([storage.get(outcome.exportPlan), storage.getEach(outcome.results)]);
    return new FinishedExport(plan, results, storage);
  }

  hasRootTable(schema: Schema): boolean {
    return this.plan.schemas.some((planned) => rootTableName(planned) === rootTableName(schema));
  }

  /**
   * Gives the write's tables their files. The schema decides the rows' types, ids and writer marks, so the files are
   * left out if another load has changed it since they were planned.
   */
  attachTo(write: Write): Write {
    // The planned schemas have been through JSON, which drops the members that are undefined.
    const schema: unknown = write.schema && JSON.parse(JSON.stringify(write.schema));
    if (!this.plan.schemas.some((planned) => isDeepStrictEqual(planned, schema))) return write;
    return { ...write, tables: write.tables.map((table) => ({ ...table, exported: this.findFiles(table) })) };
  }

  private findFiles({ name, rowCount }: TableData): ExportedTable | undefined {
    const { storage } = this;
    const target = this.plan.targets.find(({ table }) => table === name);
    const batches = this.results.flatMap(({ tables }) => tables.filter((table) => table.name === name));
    const exportedRows = batches.reduce((sum, batch) => sum + batch.rowCount, 0);
    if (!target || exportedRows !== rowCount) return undefined;
    return {
      target,
      async *files() {
        for (const { files } of batches) yield* await storage.get(files);
      },
    };
  }
}
