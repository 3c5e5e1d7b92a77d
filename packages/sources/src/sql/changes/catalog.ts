// What the catalog says of the tables whose changes are read. One query serves them all, since it runs at each reading.
import type { PgConnection } from '../postgres/connection.js';
import { dialect } from '../postgres/dialect.js';

export interface CatalogColumn {
  readonly name: string;
  /** It stays the same when the column is renamed. */
  readonly number: number;
  readonly oid: number;
  readonly modifier: number;
  readonly nativeType: string;
  /** Its `oid` and `modifier`, with a colon between. */
  readonly typeId: string;
  /** Stored or virtual. */
  readonly generated: '' | 's' | 'v';
  readonly isGranted: boolean;
  /** The transaction that last altered the column. */
  readonly version: string;
  /** Hashes of the enum labels and the composite types in its values. Altering those logs no row. */
  readonly labels: readonly number[];
}

/** What holds rows, and what the log names: a plain table, or a partition that has none of its own. */
export interface Leaf {
  readonly oid: number;
  /** Quoted, with its schema. */
  readonly sql: string;
  readonly isLoggedTable: boolean;
  /** It changes when the rows are rewritten. */
  readonly file: number;
  /** The transactions that attached it and its parents. It changes if one of them has been detached for a time. */
  readonly attachment: string;
  readonly hasFullIdentity: boolean;
  /** The columns of its replica identity, unless that is the whole row. */
  readonly identity: readonly string[];
}

export interface CatalogTable {
  readonly name: string;
  readonly schema: string;
  readonly oid: number;
  /** Quoted, with its schema. */
  readonly sql: string;
  readonly isPartitioned: boolean;
  readonly isInherited: boolean;
  /** A deferrable key is left out: within a transaction, two rows may have one value of it. */
  readonly key: readonly string[];
  readonly columns: readonly CatalogColumn[];
  readonly leaves: readonly Leaf[];
}

/** Lower ids are those of the server's own types. */
const FIRST_USER_OID = 16_384;

const SELECT_LABELS = `
  WITH RECURSIVE used (oid) AS (
    SELECT a.atttypid
    UNION SELECT inside.oid FROM used JOIN pg_catalog.pg_type t USING (oid), LATERAL (
      SELECT t.typbasetype UNION SELECT t.typelem
      UNION SELECT atttypid FROM pg_catalog.pg_attribute WHERE attrelid = t.typrelid AND attnum > 0) AS inside (oid))
  SELECT hashtext(e.oid || ':' || enumlabel) FROM used JOIN pg_catalog.pg_enum e ON enumtypid = used.oid
  UNION ALL SELECT hashtext(string_agg(attname, ',' ORDER BY attnum))
  FROM used JOIN pg_catalog.pg_type USING (oid) JOIN pg_catalog.pg_attribute ON attrelid = typrelid AND attnum > 0
  GROUP BY attrelid ORDER BY 1`;

const SELECT_COLUMNS = `
  SELECT json_build_object(
    'name', attname, 'number', attnum, 'oid', atttypid::int8, 'modifier', atttypmod,
    'typeId', atttypid || ':' || atttypmod, 'nativeType', format_type(atttypid, atttypmod),
    'generated', attgenerated, 'version', xmin::text,
    'isGranted', has_schema_privilege(n.oid, 'USAGE') AND has_column_privilege(c.oid, attnum, 'SELECT'),
    'labels', CASE WHEN atttypid < ${FIRST_USER_OID} THEN '{}' ELSE ARRAY(${SELECT_LABELS}) END)
  FROM pg_catalog.pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum`;

const SELECT_IDENTITY = `
  SELECT attname FROM pg_catalog.pg_index
  JOIN pg_catalog.pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[0:indnkeyatts - 1])
  WHERE indrelid = leaf.oid AND indisvalid AND indimmediate
    AND CASE leaf.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END
  ORDER BY attnum`;

const SELECT_LEAVES = `
  WITH RECURSIVE tree (oid, attachment) AS (
    SELECT c.oid, '' UNION SELECT inhrelid, attachment || '/' || link.xmin
    FROM tree JOIN pg_catalog.pg_inherits link ON inhparent = tree.oid AND NOT inhdetachpending)
  SELECT json_build_object(
    'oid', leaf.oid::int8, 'sql', format('%I.%I', home.nspname, leaf.relname),
    'isLoggedTable', leaf.relkind = 'r' AND leaf.relpersistence = 'p', 'file', leaf.relfilenode::int8,
    'attachment', attachment, 'hasFullIdentity', leaf.relreplident = 'f', 'identity', ARRAY(${SELECT_IDENTITY}))
  FROM tree JOIN pg_catalog.pg_class leaf USING (oid) JOIN pg_catalog.pg_namespace home ON home.oid = leaf.relnamespace
  WHERE leaf.relkind <> 'p' ORDER BY leaf.oid`;

const SELECT_KEY = `
  SELECT attname FROM pg_catalog.pg_constraint
  JOIN pg_catalog.pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
  WHERE conrelid = c.oid AND contype = 'p' AND NOT condeferrable ORDER BY array_position(conkey, attnum)`;

export async function readCatalog(
  control: PgConnection,
  schema: string | undefined,
  names: readonly string[],
): Promise<CatalogTable[]> {
  const rows = await control.rows<[string]>(`
    SELECT json_build_object(
      'name', relname, 'schema', nspname, 'oid', c.oid::int8, 'sql', format('%I.%I', nspname, relname),
      'isPartitioned', relkind = 'p',
      'isInherited', relkind <> 'p' AND EXISTS (SELECT FROM pg_catalog.pg_inherits WHERE inhparent = c.oid),
      'key', ARRAY(${SELECT_KEY}), 'columns', ARRAY(${SELECT_COLUMNS}), 'leaves', ARRAY(${SELECT_LEAVES}))
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE nspname = ${schema === undefined ? 'current_schema()' : dialect.literal(schema)}
      AND relname = ANY (ARRAY[${names.map((name) => dialect.literal(name)).join(', ')}]::name[])
    ORDER BY relname`);
  return rows.map(([json]) => JSON.parse(json) as CatalogTable);
}
