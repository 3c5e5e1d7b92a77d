// What sources and destinations both use.

// Errors, and the secrets that must stay out of them.
export { errorMessage, formatBytes, PipelineError, suggest, systemErrorCode, type ErrorCode } from '@millrace/core';
export { hasStrayPassword, hideSecret, redactDeep, secret } from '@millrace/core';

// Options, settings and optional packages.
export { checkOptions, either, listOf, oneOf, rules, wholeNumber, type OptionRule } from '@millrace/core';
export { importPeer, type ResourceSettingOptions, type Settings } from '@millrace/core';

// Column types, and their values as exact text.
export { DEFAULT_SCALE, MAX_PRECISION, type ColumnType, type DataType } from '@millrace/core';
export { formatDecimal, formatMoment, formatTime, formatYear } from '@millrace/core';
export { quoteName } from '@millrace/columnar';

// Failures of the network that may pass.
export { isTransientSocketError } from '@millrace/network';
