// The journal and the staging of a destination whose data is in a store. No name here has a dot, which some table buckets refuse.
import { PipelineError } from '@millrace/core';
import { isUnfinished, type FileItem, type Store } from '@millrace/storage';
import { randomUUID } from 'node:crypto';
import { createReadStream, createWriteStream } from 'node:fs';
import { stat } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import type { Journal, JournalEntry, StagedFiles } from './contract.js';
import { pipelineKey } from './records.js';

/** A write that has been under way for this long was killed. */
const ABANDONED_MS = 3_600_000;

export async function listFiles(store: Store, folder: string, signal?: AbortSignal): Promise<FileItem[]> {
  const files: FileItem[] = [];
  for await (const file of store.filesIn(folder, signal)) files.push(file);
  return files;
}

/** The first step below `folder` of each name there. */
export async function listChildNames(store: Store, folder: string): Promise<string[]> {
  return [...new Set((await listFiles(store, folder)).map(({ name }) => name.slice(folder.length).split('/')[0]!))];
}

export async function removeFolder(store: Store, folder: string): Promise<void> {
  await store.delete((await listFiles(store, folder)).map(({ name }) => name));
}

/** Gives `undefined` for a file that went after it was listed. */
export async function readListedText(file: FileItem): Promise<string | undefined> {
  try {
    return (await file.readBytes()).toString();
  } catch (error) {
    if (error instanceof PipelineError && error.code === 'FILE_CHANGED') return undefined;
    throw error;
  }
}

export async function upload(store: Store, name: string, path: string, signal: AbortSignal): Promise<void> {
  await store.write(
    name,
    { size: (await stat(path)).size, open: () => createReadStream(path, { highWaterMark: 1 << 20 }) },
    signal,
  );
}

export function download(file: FileItem, path: string, signal?: AbortSignal): Promise<void> {
  return pipeline(file.open(), createWriteStream(path), { signal });
}

/** `folder` ends in `/`. */
export function storeJournal(store: Store, folder: string): Journal {
  const [entries, attachments] = [`${folder}entries/`, `${folder}attachments/`];
  /** NaN for a file that is no entry. */
  const numberOf = ({ name }: FileItem): number => Number(/^\d{12}$/.exec(name.slice(entries.length))?.[0]);

  async function read(after: number): Promise<JournalEntry[]> {
    const files = (await listFiles(store, entries)).filter((file) => numberOf(file) > after);
    const texts = await Promise.all(files.map(readListedText));
    return texts.includes(undefined)
      ? read(after)
      : files.map((file, index) => ({ number: numberOf(file), text: texts[index]! }));
  }

  return {
    read,
    append: ({ number, text }) => store.create(entries + String(number).padStart(12, '0'), text),
    async prune(before) {
      const isDebris = ({ name, modifiedAt }: FileItem): boolean =>
        isUnfinished(name) && modifiedAt.getTime() < Date.now() - ABANDONED_MS;
      const files = await listFiles(store, folder);
      await store.delete(
        files
          .filter((file) => (file.name.startsWith(entries) && numberOf(file) < before) || isDebris(file))
          .map(({ name }) => name),
      );
    },
    attachments: {
      names: async () => (await listChildNames(store, attachments)).filter((name) => !isUnfinished(name)),
      get: (name) => store.file(attachments + name).then((file) => file && readListedText(file)),
      put: (name, text) => store.write(attachments + name, text),
      delete: (names) => store.delete(names.map((name) => attachments + name)),
    },
  };
}

/** `folder` ends in `/`, and all the dataset's pipelines may share it. */
export function storeStaging(store: Store, folder: string, pipelineName: string): StagedFiles {
  const own = `${folder}${pipelineKey(pipelineName)}/`;
  return {
    async put(loadId, path, signal) {
      const name = `${loadId}/${randomUUID()}`;
      await upload(store, own + name, path, signal);
      return name;
    },
    async get(name, path, signal) {
      const file = await store.file(own + name, signal);
      if (!file)
        throw new PipelineError(
          'PACKAGE_UNUSABLE',
          `The staged file ${own + name} is no longer in ${store.location}. Run again to extract its rows anew.`,
        );
      await download(file, path, signal);
    },
    loads: () => listChildNames(store, own),
    remove: (loadId) => removeFolder(store, `${own}${loadId}/`),
  };
}
