// Loads that a test builds by hand and commits straight to a destination, without the engine.
import {
  resolveSettings,
  type ColumnSchema,
  type KeySet,
  type Piece,
  type Schema,
  type TableData,
  type Write,
} from '@millrace/core';
import type { Destination, DestinationClient } from 'millrace';
import { randomBytes } from 'node:crypto';
import { onTestFinished } from 'vitest';
import { tempFolder } from './project.js';

type Value = string | number | boolean | null;
export type Columns = Readonly<Record<string, ColumnSchema['type']>>;

/** `position` is the row's place in the source, from which its `_mr_id` is made. `tags` fill the nested table. */
export interface SourceRow {
  readonly position?: number;
  readonly tags?: readonly string[];
  readonly [column: string]: Value | readonly string[] | undefined;
}

export interface Keys {
  readonly key: readonly string[];
  /** Each element of `pieces` is a list of rows, or a query for the key's columns and `position`. */
  readonly pieces: readonly (readonly SourceRow[] | { readonly query: string; readonly rowCount: number })[];
}

export interface Change extends Partial<Omit<Write, 'tables' | 'deletions' | 'spared' | 'schema' | 'previous'>> {
  readonly columns: Columns;
  readonly rows?: Keys['pieces'][number];
  /** Further pieces of the root table. */
  readonly morePieces?: Keys['pieces'];
  readonly deletions?: readonly Keys[];
  readonly spared?: Keys;
  /** Top-level members of the schema beside `tables`. */
  readonly schemaMembers?: object;
}

const SQL_TYPES: Readonly<Record<ColumnSchema['type'], string>> = {
  text: 'VARCHAR',
  bigint: 'BIGINT',
  double: 'DOUBLE',
  decimal: 'DECIMAL(10, 2)',
  bool: 'BOOLEAN',
  timestamp: 'TIMESTAMPTZ',
  datetime: 'TIMESTAMP',
  date: 'DATE',
  time: 'TIME',
  binary: 'BLOB',
  json: 'JSON',
};

/** A key set of one piece. */
export const keys = (key: readonly string[], ...rows: SourceRow[]): Keys => ({ key, pieces: [rows] });

function literal(value: SourceRow[string]): string {
  return value === null || value === undefined ? 'NULL' : `'${String(value).replaceAll("'", "''")}'`;
}

function toColumnSchemas(columns: Columns): ColumnSchema[] {
  return Object.entries(columns).map(([name, type]) =>
    type === 'decimal' ? { name, type, precision: 10, scale: 2 } : { name, type },
  );
}

function toTable(
  shape: Pick<TableData, 'name' | 'parent' | 'columns'>,
  queries: readonly Pick<Piece, 'query' | 'rowCount'>[],
): TableData {
  const size = { columnCount: shape.columns.length + 4, rowBytes: 100 };
  return {
    ...shape,
    ...size,
    rowCount: queries.reduce((sum, { rowCount }) => sum + rowCount, 0),
    rows() {
      throw new Error('The built-in destinations read pieces.');
    },
    async *queries() {
      for (const piece of queries) if (piece.rowCount > 0) yield { ...piece, ...size };
    },
  };
}

/** The tables of one load. */
class LoadTables {
  constructor(
    readonly loadId: string,
    private readonly idPrefix: string,
  ) {}

  root(name: string, columns: Columns, pieces: Keys['pieces'], loadIdSql: string = literal(this.loadId)): TableData {
    const selected = [
      ...Object.entries(columns).map(([column, type]) => `CAST("${column}" AS ${SQL_TYPES[type]}) AS "${column}"`),
      `CAST(${loadIdSql} AS VARCHAR) AS _mr_load_id`,
      `${this.id('"position"')} AS _mr_id`,
    ];
    const names = [...Object.keys(columns), '_mr_load_id'];
    const queries = pieces.map((piece) => {
      if ('query' in piece) return piece;
      const tuples = piece.map(
        (row, index) => `(${row.position ?? index}, ${names.map((each) => literal(row[each])).join(', ')})`,
      );
      return {
        query: `FROM (VALUES ${tuples.join(', ')}) AS given ("position", "${names.join('", "')}")`,
        rowCount: piece.length,
      };
    });
    return toTable(
      { name, columns: toColumnSchemas(columns) },
      queries.map(({ query, rowCount }) => ({ query: `SELECT ${selected.join(', ')} FROM (${query})`, rowCount })),
    );
  }

  tags(rows: readonly SourceRow[]): TableData {
    const tuples = rows.flatMap(({ tags = [], position }, row) =>
      tags.map((tag, index) => `(${literal(tag)}, ${position ?? row}, ${index})`),
    );
    const ids = `${this.id('1000000000 + parent * 100 + item')} AS _mr_id, ${this.id('parent')} AS _mr_parent_id, ${this.id('parent')} AS _mr_root_id`;
    const query = `SELECT tag, ${ids}, CAST(item AS BIGINT) AS _mr_list_idx FROM (VALUES ${tuples.join(', ')}) AS given (tag, parent, item)`;
    return toTable({ name: 't__tags', parent: 't', columns: toColumnSchemas({ tag: 'text' }) }, [
      { query, rowCount: tuples.length },
    ]);
  }

  keySet({ key, pieces }: Keys, rootColumns: Columns): KeySet {
    const columns = Object.fromEntries(Object.entries(rootColumns).filter(([name]) => key.includes(name)));
    const loadIdSql = key.includes('_mr_load_id') ? '_mr_load_id' : undefined;
    return { key, table: this.root('made up', columns, pieces, loadIdSql) };
  }

  private id(numberSql: string): string {
    return `CAST('${this.idPrefix}-0000-4000-8000-' || printf('%012x', ${numberSql}) AS UUID)`;
  }
}

export interface HandBuiltDataset {
  readonly name: string;
  readonly client: DestinationClient;
  /** Commits one write to the table `t` and its nested table `t__tags`, and gives the load's id. */
  readonly commit: (change: Change) => Promise<string>;
  /** The sorted values of a query's first column. */
  readonly values: (sql: string) => Promise<unknown[]>;
}

/** A new dataset, with a client that closes when the test ends. */
export async function openDataset(destination: Destination): Promise<HandBuiltDataset> {
  const name = `keys_${randomBytes(6).toString('hex')}`;
  const settings = resolveSettings({ workDir: tempFolder() });
  const client = await destination.connect({ pipeline: 'test', dataset: name, settings, access: 'write' });
  onTestFinished(() => client.close());
  let previous: Schema | undefined;
  let loadCount = 0;

  async function commit({
    columns,
    rows = [],
    morePieces = [],
    deletions,
    spared,
    schemaMembers,
    ...rules
  }: Change): Promise<string> {
    const loadId = `20250101T${String(++loadCount).padStart(9, '0')}-${randomBytes(8).toString('hex')}`;
    const built = new LoadTables(loadId, randomBytes(4).toString('hex'));
    const tables = [built.root('t', columns, [rows, ...morePieces]), built.tags('query' in rows ? [] : rows)];
    const schema: Schema = {
      ...schemaMembers,
      tables: tables.map((table) => ({
        name: table.name,
        ...(table.parent && { parent: table.parent }),
        columns: table.columns,
        keys: [],
      })),
    };
    const write: Write = {
      disposition: 'merge',
      truncate: false,
      primaryKey: [],
      mergeKey: [],
      hardDelete: [],
      ...rules,
      schema,
      previous,
      tables,
      deletions: deletions?.map((each) => built.keySet(each, columns)),
      spared: spared && built.keySet(spared, columns),
    };
    await client.commit(
      {
        loadId,
        source: 'test',
        resource: 't',
        idempotencyKey: undefined,
        tables: {},
        companions: [],
        writes: [write],
        states: [],
        isStaged: false,
        spillBytes: Infinity,
        pruneBefore: new Date(0),
        verify: async () => {},
        noteTime: () => {},
      },
      new AbortController().signal,
    );
    previous = schema;
    return loadId;
  }

  async function values(sql: string): Promise<unknown[]> {
    const reader = await destination.connect({ pipeline: 'test', dataset: name, settings, access: 'read' });
    try {
      const rows = (await reader.query?.(sql, [])) ?? [];
      return rows.map((row) => Object.values(row)[0]).sort((a, b) => String(a).localeCompare(String(b)));
    } finally {
      await reader.close();
    }
  }

  return { name, client, commit, values };
}
