import type { QueryParameter } from '@millrace/core';
import type { Table } from 'apache-arrow';
import { buffer } from 'node:stream/consumers';
import { checkStartsAsRead } from '@millrace/connector/sql/read-only';
import type { ReadRecords } from '@millrace/connector';
import { findMentionedNames, RECORD_TABLES } from '@millrace/connector/stepwise/index';
import { ARROW_SETTINGS, arrowQueryOf, arrowTableOf, type ResultColumn } from './arrow.js';
import type { Database } from './database.js';
import { definitionsSql } from './plan.js';
import type { Call } from './server.js';
import { QUERY_SETTINGS, type ServerSettings } from './settings.js';
import { translate } from './sql.js';
import { typeSql } from './types.js';
import type { Row } from './values.js';

/** Users' SQL. `_mr_loads` and the rest live in the journal, so those that a query names are sent along as its external tables. */
export class Queries {
  constructor(
    private readonly database: Database,
    private readonly records: ReadRecords,
  ) {}

  async rows(given: string, parameters: readonly QueryParameter[]): Promise<Row[]> {
    const sql = translate(given, parameters);
    checkStartsAsRead(sql);
    return this.database.server.select(sql, (await this.callsFor(given))());
  }

  async arrow(given: string, parameters: readonly QueryParameter[]): Promise<Table> {
    const { server } = this.database;
    const sql = translate(given, parameters);
    checkStartsAsRead(sql);
    const callWith = await this.callsFor(given);
    const columns = await server.select<ResultColumn>(`DESCRIBE (${sql})`, callWith());
    return arrowTableOf(await buffer(server.send(arrowQueryOf(sql, columns), callWith(ARROW_SETTINGS))), columns);
  }

  private async callsFor(sql: string): Promise<(more?: ServerSettings) => Call> {
    const { database } = this;
    // With 2, a query may still have a SETTINGS clause.
    const base: Record<string, ServerSettings[string]> = {
      ...QUERY_SETTINGS,
      readonly: 2,
      ...((await database.exists()) && { database: database.name }),
    };
    const names = findMentionedNames(
      sql,
      RECORD_TABLES.map(({ name }) => name),
    );
    const form = new FormData();
    for (const [name, rows] of Object.entries(names.length > 0 ? await this.records(names) : {})) {
      const { columns } = RECORD_TABLES.find((table) => table.name === name)!;
      base[`${name}_structure`] = definitionsSql(
        columns.map((column) => ({ name: column.name, type: typeSql(column) })),
      );
      base[`${name}_format`] = 'JSONEachRow';
      form.append(name, new Blob(rows.map((row) => `${JSON.stringify(row)}\n`)), name);
    }
    return (settings) => {
      if ([...form.keys()].length === 0) return { base, settings };
      const { body, headers } = new Response(form);
      return { base, settings, body: body!, headers: { 'Content-Type': headers.get('content-type')! } };
    };
  }
}
