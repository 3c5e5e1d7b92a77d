// In a distributed run, each page of a listing is a shard.
import { PipelineError, type ListedFile, type InternalReadContext } from '@millrace/core';
import { isLocal, getFileStamp, type FileItem, type Listed, type Store } from '@millrace/storage';

interface FileShard {
  readonly location: string;
  readonly files: readonly Listed[];
}

export function toListed(file: FileItem & ListedFile): Listed {
  const { name, size, modifiedAt, version = '' } = file;
  return {
    name,
    size,
    modifiedMs: modifiedAt.getTime(),
    version: isLocal(file) ? String(getFileStamp(file).modifiedMs) : version,
  };
}

const toShard = ({ location }: Store, page: readonly FileItem[]): FileShard => ({
  location,
  files: page.map(toListed),
});

function recallFiles(store: Store, { location, files }: FileShard, { tally }: InternalReadContext): FileItem[] {
  if (location !== store.location) {
    throw new PipelineError(
      'INVALID_SOURCE',
      `One worker listed ${location}, and another reads ${store.location}. ` +
        'Give every worker the same "bucketUrl", in a store that all can reach.',
    );
  }
  return files.map((file) => store.recall(file, tally));
}

/** Gives the pages for this reading: all of them, those of one shard, or none if it hands them over as a plan. */
export async function* applySharding(
  store: Store,
  pages: AsyncGenerator<FileItem[]>,
  context: InternalReadContext,
): AsyncGenerator<FileItem[]> {
  const { sharding } = context;
  if (sharding.phase === 'read') return yield recallFiles(store, sharding.takeShard() as FileShard, context);
  if (sharding.phase === 'off') return yield* pages;
  const first = await pages.next();
  if (first.done) return;
  const second = await pages.next();
  // A listing of one page is not worth a plan.
  if (second.done) return yield first.value;
  async function* shards(): AsyncGenerator<FileShard> {
    yield* [toShard(store, first.value as FileItem[]), toShard(store, second.value as FileItem[])];
    for await (const page of pages) yield toShard(store, page);
  }
  await sharding.plan(shards());
  context.files.loaded?.handOver();
}
