package layout

// promised has the names that the manual shows in its pages and examples, by package, and
// the calls without which those are of no use. A type brings its fields and its constants,
// and every name the types that it mentions. A method is promised only if it is listed.
var promised = map[string]string{
	"vmm": `New Machine.Boot Machine.Agent Machine.Snapshot Machine.Restore Machine.Branch Machine.Pause Machine.Resume
		Machine.Wait Machine.Console Machine.Close Machine.Devices Machine.Memory Machine.Watch End.Error DeviceBase
		ResetLoop.Run ResetLoop.Reset`,
	"guest":          `Open Save MakeImage Files.Close DirVariable`,
	"guest/wire":     `Client.Exec Client.Ping Client.Renew Client.ReadFile Client.WriteFile`,
	"guest/workload": `Parse Build BuildSerial Serial.Do`,
	"snapshot":       `Open Store.Commit Store.Load Store.TempFile Store.Close Snapshot.Close`,
	"kvm":            `RunningRequests`,

	"dirtylog":             `Adaptive Methods WritableTracker MappingTracker PageSize Set.Add Memory.Read Memory.Write`,
	"dirtylog/trackertest": `Check`,
	"dirtylog/trace":       `Read NewWriter Writer.Write`,
	"vmm/dirty":            `Study.Add Study.Summary Summary.Answers`,

	"vmm/client": `DefaultSocket New NewRemote Client.Close Client.CreateOne Client.Exec Client.WriteFile Client.Branch Client.Remove Client.Dirty`,
	"vmm/api":    `Error.Error`,
	"vmm/travel": `Export ExportFile Import Push Pull Options.Export Options.ExportFile Options.Push`,

	"vmm/daemon":          `Load Socket`,
	"vmm/daemon/settings": `Config.Home`,
}
