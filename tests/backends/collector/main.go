// An OpenTelemetry Collector with the real service and OTLP receiver, and one exporter: "stdout"
// prints each batch of profiles that the receiver decoded, as a line of the Collector's own JSON.
//
// It has no telemetry of its own but a log, so it opens only the ports that its configuration names.
package main

import (
	"context"
	"os"
	"sync"

	"go.opentelemetry.io/collector/component"
	"go.opentelemetry.io/collector/confmap"
	"go.opentelemetry.io/collector/confmap/provider/fileprovider"
	"go.opentelemetry.io/collector/consumer"
	"go.opentelemetry.io/collector/exporter"
	"go.opentelemetry.io/collector/exporter/xexporter"
	"go.opentelemetry.io/collector/otelcol"
	"go.opentelemetry.io/collector/pdata/pprofile"
	"go.opentelemetry.io/collector/receiver"
	"go.opentelemetry.io/collector/receiver/otlpreceiver"
	"go.opentelemetry.io/collector/service/telemetry"
	"go.uber.org/zap"
)

type printer struct {
	component.StartFunc
	component.ShutdownFunc
	lock sync.Mutex
}

func (*printer) Capabilities() consumer.Capabilities { return consumer.Capabilities{} }

func (p *printer) ConsumeProfiles(_ context.Context, profiles pprofile.Profiles) error {
	line, err := (&pprofile.JSONMarshaler{}).MarshalProfiles(profiles)
	if err != nil {
		return err
	}
	p.lock.Lock()
	defer p.lock.Unlock()
	_, err = os.Stdout.Write(append(line, '\n'))
	return err
}

func noConfig() component.Config { return &struct{}{} }

func newPrinter(context.Context, exporter.Settings, component.Config) (xexporter.Profiles, error) {
	return &printer{}, nil
}

func newLogger(context.Context, telemetry.LoggerSettings, component.Config) (*zap.Logger, component.ShutdownFunc, error) {
	logger, err := zap.NewProduction()
	return logger, nil, err
}

func factories() (otelcol.Factories, error) {
	otlp := otlpreceiver.NewFactory()
	stdout := xexporter.NewFactory(component.MustNewType("stdout"), noConfig,
		xexporter.WithProfiles(newPrinter, component.StabilityLevelDevelopment))
	return otelcol.Factories{
		Receivers: map[component.Type]receiver.Factory{otlp.Type(): otlp},
		Exporters: map[component.Type]exporter.Factory{stdout.Type(): stdout},
		Telemetry: telemetry.NewFactory(noConfig, telemetry.WithCreateLogger(newLogger)),
	}, nil
}

func main() {
	settings := otelcol.CollectorSettings{
		BuildInfo: component.NewDefaultBuildInfo(),
		Factories: factories,
	}
	settings.ConfigProviderSettings.ResolverSettings = confmap.ResolverSettings{
		ProviderFactories: []confmap.ProviderFactory{fileprovider.NewFactory()},
		DefaultScheme:     "file",
	}
	if otelcol.NewCommand(settings).Execute() != nil {
		os.Exit(1)
	}
}
