// What the commands need of a destination beyond its contract, asked in standard SQL.
import { quoteName } from '@millrace/columnar';
import { QUARANTINE_TABLE, type DestinationClient, type ResourceId, type ResourceState, type Schema } from '@millrace/core';
import type { PipelineIdentity } from '../packages/store.js';

export interface TableSize {
  readonly name: string;
  readonly rows: number;
}

const TABLES = 'information_schema.tables WHERE table_catalog = current_database()';

export class DatasetReader {
  private constructor(
    private readonly client: DestinationClient,
    private readonly prefix: string,
    private readonly present: ReadonlySet<string>,
  ) {}

  static async open(client: DestinationClient, dataset: string | undefined): Promise<DatasetReader> {
    const columns = 'table_catalog AS catalog, table_schema AS dataset, table_name AS name';
    const sql = `SELECT ${columns} FROM ${TABLES} AND lower(table_schema) = lower(coalesce($1, current_schema()))`;
    const tables = (await client.query(sql, [dataset ?? null])) as { catalog: string; dataset: string; name: string }[];
    const prefix = tables[0] ? `${quoteName(tables[0].catalog)}.${quoteName(tables[0].dataset)}` : '';
    return new DatasetReader(client, prefix, new Set(tables.map(({ name }) => name.toLowerCase())));
  }

  /** The tables of these schemas, bar any that the user has dropped. */
  async sizesOf(schemas: readonly Schema[]): Promise<TableSize[]> {
    const sizes: TableSize[] = [];
    for (const { name } of schemas.flatMap(({ tables }) => tables)) {
      const [counted] = await this.select<{ total: number }>('count(*) AS total', name);
      if (counted) sizes.push({ name, rows: counted.total });
    }
    return sizes;
  }

  quarantined(pipeline: string): Promise<(ResourceId & { rows: number })[]> {
    return this.select('source, resource, count(*) AS "rows"', QUARANTINE_TABLE, 'WHERE pipeline = $1 GROUP BY 1, 2 ORDER BY 1, 2', [pipeline]);
  }

  statesOfOthers(pipeline: string): Promise<(Omit<ResourceState, 'loadId'> & { pipeline: string })[]> {
    return this.select('pipeline, source, resource, state', '_mr_state', 'WHERE pipeline <> $1 ORDER BY 1, 2, 3', [pipeline]);
  }

  async pipelines(): Promise<string[]> {
    const names = new Set<string>();
    for (const table of ['_mr_state', '_mr_loads']) {
      for (const { pipeline } of await this.select<{ pipeline: string }>('DISTINCT pipeline', table)) names.add(pipeline);
    }
    return [...names].sort();
  }

  private async select<Row>(columns: string, table: string, rest: string = '', parameters: readonly string[] = []): Promise<Row[]> {
    if (!this.present.has(table.toLowerCase())) return [];
    return (await this.client.query(`SELECT ${columns} FROM ${this.prefix}.${quoteName(table)} ${rest}`, parameters)) as Row[];
  }
}

/** The pipelines that have loaded into any dataset of a destination. */
export async function readPipelines(client: DestinationClient, destination: string): Promise<PipelineIdentity[]> {
  const datasets = await client.query(`SELECT table_schema AS dataset FROM ${TABLES} AND table_name = '_mr_format' ORDER BY 1`, []);
  const found: PipelineIdentity[] = [];
  for (const { dataset } of datasets as { dataset: string }[]) {
    for (const name of await (await DatasetReader.open(client, dataset)).pipelines()) found.push({ name, destination, dataset });
  }
  return found;
}
