// Reads and writes Avro container files. avsc encodes the records, but not the container, since it would leave
// Iceberg's field ids and properties out of the header.
import { importPeer, PipelineError } from '@millrace/core';
import type { Schema, Type } from 'avsc';
import { randomBytes } from 'node:crypto';
import { deflateRawSync, inflateRawSync } from 'node:zlib';

const MAGIC = Buffer.from('Obj\x01');
const SYNC = { type: 'fixed', name: 'sync', size: 16 };
const HEADER = {
  type: 'record',
  name: 'header',
  fields: [
    { name: 'magic', type: { type: 'fixed', name: 'magic', size: 4 } },
    { name: 'meta', type: { type: 'map', values: 'bytes' } },
    { name: 'sync', type: SYNC },
  ],
};
const BLOCK = {
  type: 'record',
  name: 'block',
  fields: [
    { name: 'count', type: 'long' },
    { name: 'data', type: 'bytes' },
    { name: 'sync', type: SYNC },
  ],
};
/** avsc generates code for each schema, which is slow enough to cache. */
const MAX_COMPILED_TYPES = 64;

const compiled = new Map<string, Type>();

export const loadAvro = async (): Promise<typeof import('avsc')> =>
  (await importPeer('iceberg()', 'avsc', () => import('avsc'))).default;

/** Compiles a schema, in which every `long` is read and written as a `bigint`. */
export async function compileAvroType(schema: string): Promise<Type> {
  const known = compiled.get(schema);
  if (known) return known;
  const { Type, types } = await loadAvro();
  const long = types.LongType.__with({
    fromBuffer: (bytes: Buffer) => bytes.readBigInt64LE(),
    toBuffer(value: bigint) {
      const bytes = Buffer.allocUnsafe(8);
      bytes.writeBigInt64LE(value);
      return bytes;
    },
    fromJSON: BigInt,
    toJSON: Number,
    isValid: (value: unknown) => typeof value === 'bigint',
    compare: (a: bigint, b: bigint) => (a < b ? -1 : Number(a > b)),
  });
  if (compiled.size === MAX_COMPILED_TYPES) compiled.clear();
  // The registry does not reach a long that has a logical type.
  const typeHook = (part: Schema): Type | undefined =>
    (part as { type?: unknown }).type === 'long' ? long : undefined;
  const type = Type.forSchema(JSON.parse(schema) as Schema, { registry: { long }, typeHook, wrapUnions: 'never' });
  compiled.set(schema, type);
  return type;
}

const compileFraming = (): Promise<[header: Type, block: Type]> =>
  Promise.all([compileAvroType(JSON.stringify(HEADER)), compileAvroType(JSON.stringify(BLOCK))]);

/** `records` are already encoded with `schema`. */
export async function encodeAvroFile(
  schema: string,
  properties: Readonly<Record<string, string>>,
  records: readonly Buffer[],
): Promise<Buffer> {
  const [header, block] = await compileFraming();
  const sync = randomBytes(16);
  const allProperties = { ...properties, 'avro.schema': schema, 'avro.codec': 'deflate' };
  const meta = Object.fromEntries(Object.entries(allProperties).map(([key, value]) => [key, Buffer.from(value)]));
  const headerBytes = header.toBuffer({ magic: MAGIC, meta, sync });
  if (records.length === 0) return headerBytes;
  const data = deflateRawSync(Buffer.concat(records));
  return Buffer.concat([headerBytes, block.toBuffer({ count: BigInt(records.length), data, sync })]);
}

async function loadDecompressor(codec: string, location: string): Promise<(data: Buffer) => Buffer> {
  if (codec === 'null') return (data) => data;
  if (codec === 'deflate') return (data) => inflateRawSync(data);
  if (codec !== 'snappy') {
    const advice = 'Set the table\'s property "write.avro.compression-codec" to gzip, and rewrite its manifests.';
    throw new PipelineError(
      'DESTINATION_FAILED',
      `${location} is compressed with ${codec}, which Millrace cannot read. ${advice}`,
    );
  }
  const { uncompressSync } = await import('snappy');
  // A checksum follows the data.
  return (data) => uncompressSync(data.subarray(0, -4), { asBuffer: true }) as Buffer;
}

/** The records are decoded as they are asked for. `rename` may change the names in the file's schema first. */
export async function readAvro<Item>(
  bytes: Buffer,
  location: string,
  rename: (schema: string) => string = (schema) => schema,
): Promise<Iterable<Item>> {
  const unreadable = (): PipelineError =>
    new PipelineError(
      'DESTINATION_FAILED',
      `The Iceberg file ${location} is cut short, or is not Avro. Roll the table back to an earlier snapshot.`,
    );
  function decode<Decoded>(type: Type, source: Buffer, start: number): { value: Decoded; end: number } {
    const { value, offset } = type.decode(source, start);
    if (offset < 0) throw unreadable();
    return { value: value as Decoded, end: offset };
  }

  if (!bytes.subarray(0, MAGIC.length).equals(MAGIC)) throw unreadable();
  const [headerType, blockType] = await compileFraming();
  const header = decode<{ meta: Partial<Record<string, Buffer>> }>(headerType, bytes, 0);
  const { meta } = header.value;
  const recordType = await compileAvroType(rename(String(meta['avro.schema'])));
  const decompress = await loadDecompressor(String(meta['avro.codec'] ?? 'null'), location);

  function* decodeRecords(): Generator<Item> {
    let blockStart = header.end;
    while (blockStart < bytes.length) {
      const block = decode<{ count: bigint; data: Buffer }>(blockType, bytes, blockStart);
      const records = decompress(block.value.data);
      for (let index = 0, recordStart = 0; index < block.value.count; index++) {
        const record = decode<Item>(recordType, records, recordStart);
        yield record.value;
        recordStart = record.end;
      }
      blockStart = block.end;
    }
  }
  return decodeRecords();
}
