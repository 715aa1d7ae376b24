"""Code that the parsers of network files share: grammars, syntax trees and validation."""
