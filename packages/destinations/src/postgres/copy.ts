import { loadedColumns } from '@millrace/connector/sql/columns';
import type { Uploader } from '@millrace/connector/sql/incoming';
import { encoderOf } from './binary-fields.js';
import { binaryRows } from './binary-rows.js';
import type { Connection } from './connection.js';
import type { PieceReader } from './piece-reader.js';

/** A COPY for each piece, since fetching a staged one needs the connection. */
export function sendByCopy(connection: Connection, reader: PieceReader): Uploader {
  return async (table, target) => {
    const encoders = loadedColumns(table).map(([, type]) => encoderOf(type));
    const selected = encoders.map((encoder, index) => encoder.select(`#${index + 1}`)).join(', ');
    for await (const { query } of table.queries()) {
      const rows = binaryRows(reader.chunksOf(`SELECT ${selected} FROM (${query})`), encoders);
      // A failed COPY does not wait for its rows, and DuckDB must not be closed under a query.
      await connection.copy(`COPY ${target} FROM STDIN (FORMAT binary)`, rows).finally(() => rows.return(undefined));
    }
  };
}
