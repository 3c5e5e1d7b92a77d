// Data files that several processes stage ahead of their load's commit.
import type { TableExporter } from '@millrace/connector/stepwise/file-export';
import type { ExportFormat } from '@millrace/connector';
import { PipelineError, type Settings } from '@millrace/core';
import { randomBytes } from 'node:crypto';
import type { DatasetStore } from './layout.js';
import { stageFiles } from './prepare.js';

/** The files' columns follow from the write, so their format is all that the processes must agree on. */
export function createExporter(dataset: DatasetStore, format: ExportFormat, settings: Settings): TableExporter {
  return {
    async plan(attemptId, writes) {
      const tables = writes.flatMap((write) => write.tables).filter(({ rowCount }) => rowCount > 0);
      return tables.map(({ name }) => ({ attemptId, table: name, layout: format }));
    },
    async write({ loadId, target, write, table, spillBytes, signal }) {
      if (target.layout !== format) {
        throw new PipelineError(
          'INVALID_OPTION',
          `One worker writes ${target.layout} files, and another ${format}. Give every worker the same destination.`,
        );
      }
      // The same rows may be exported twice at once, and neither try may overwrite the other's files.
      const folder = `${target.attemptId}/${randomBytes(6).toString('hex')}`;
      const job = { folder, loadId, format, settings: { ...settings, ...write.fileLimits }, spillBytes, signal };
      const files = await stageFiles(dataset, write, table, job);
      return files.map((file) => ({ rowCount: file.rows, description: JSON.stringify(file) }));
    },
  };
}
