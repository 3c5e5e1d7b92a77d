import type { DataType, QueryParameter, ResourceId } from '@millrace/core';
import type { SqlDataset } from './session.js';

/** Adds a parameter to the statement that is being built, and gives its placeholder. */
export type Bind = (value: QueryParameter) => string;

const MAX_BOUND_NAMES = 16;

/** Builds and runs the statements on one pipeline's records. */
export class RecordStatements {
  constructor(
    readonly dataset: SqlDataset,
    readonly pipeline: string,
  ) {}

  isResource({ source, resource }: ResourceId, bind: Bind): string {
    return `pipeline = ${bind(this.pipeline)} AND source = ${bind(source)} AND resource = ${bind(resource)}`;
  }

  /** The list is sent as one parameter, since it may be long. */
  isAmong(value: string, texts: readonly string[], bind: Bind): string {
    const list = bind(JSON.stringify(texts.map((text) => [text])));
    return `${value} IN (${this.dataset.dialect.listRows(list, ['wanted'])})`;
  }

  /** Like `isAmong`, for a list that is most often short. That needs no join, whose planning is most of such a query. */
  isAmongNames(value: string, names: readonly string[], bind: Bind): string {
    if (names.length === 0 || names.length > MAX_BOUND_NAMES) return this.isAmong(value, names, bind);
    return `${value} IN (${names.map(bind).join(', ')})`;
  }

  run(write: (bind: Bind) => string): Promise<void> {
    return this.dataset.run(...this.build(write));
  }

  build(write: (bind: Bind) => string): [sql: string, parameters: QueryParameter[]] {
    const parameters: QueryParameter[] = [];
    const sql = write((value) => {
      parameters.push(value);
      return this.dataset.dialect.parameter(parameters.length);
    });
    return [sql, parameters];
  }
}

export function createTableSql(dataset: SqlDataset, table: string, types: Readonly<Record<string, DataType>>): string {
  const columns = Object.entries(types).map(([name, type]) => `${name} ${dataset.dialect.typeName({ type })}`);
  return `CREATE TABLE IF NOT EXISTS ${dataset.table(table)} (${columns.join(', ')})`;
}
