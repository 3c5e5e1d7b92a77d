// The half of `millrace/connector` that sources use. docs/own-source.md shows it at work.

// Defining a source.
export { defineDynamicSource, flowFromPages } from './define-source.js';
export { defineFileReader, type FileReaderSpec } from './file-reader.js';
export { findMaskKind, RESOURCE_RULES, withDefaults } from '@millrace/core';
export type { Mask, MaskKind, Masks } from '@millrace/core';
export type { DynamicSource, FoundResource, ResourceContext, ResourceOptions, ResourceSearch } from '@millrace/core';
export type { ByteRange, FileItem } from '@millrace/storage';
export type { Flow, Reader } from '@millrace/streams';

// What a source is given.
export type {
  BadRow,
  ComparisonHint,
  CursorRange,
  CursorValue,
  OpenTransactions,
  ReadContext,
  ReadHints,
  ReadReporter,
  Sharding,
  ShardPlanning,
  ShardReading,
  SummableKeys,
} from '@millrace/core';

// Describing a table.
export type { DescribedColumn, ReadingNeeds, TableDescription } from '@millrace/core';

// Making pages.
export type { ArrowPage, RowsPage, SourceField, SourcePage, SourceType } from '@millrace/core';
export { estimateBytes, packBits } from '@millrace/core';
export { orderedFlatMap } from '@millrace/streams';
export { pageLimits } from './define-source.js';

// Reading values and names as Millrace does.
export {
  areSpellings,
  escapesLoneSurrogate,
  exactDecimal,
  JSON_NULL,
  parseDecimal,
  parseTime,
  rawJson,
  toInteger,
} from '@millrace/core';
export { createArrowReaders, parseCursorValue, parseExactJson, type ParsedCursorValue } from './source-values.js';
